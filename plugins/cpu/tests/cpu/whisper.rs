//! Unmodified whisper.cpp, with only the plugin file copied in.

use ggml_testkit::{App, plugin, run, script};

const SPOKEN: &str =
    "and so my fellow americans ask not what your country can do for you ask what you can do for your country";

#[test]
#[ignore = "builds whisper.cpp"]
fn it_transcribes_speech_with_plain_and_repacked_weights_and_hands_no_node_over() {
    let staged = script("stage-whisper", &[]);
    let app = App::copy_of(&staged).with_env("OMP_WAIT_POLICY", "passive");
    app.add(&plugin("cpu"));
    for (weights, counter) in [
        ("f16", "mul_mat"),
        ("q8_0", "mul_mat"),
        ("q5_0", "mul_mat"),
        ("q4_0", "repacked_products"),
        ("q5_1", "mul_mat"),
    ] {
        let mut command = app.command("whisper-cli");
        command.args(["-t", "2", "--no-timestamps", "-m"]).arg(staged.join(format!("tiny-{weights}.bin")));
        let heard = run(command.arg(staged.join("speech.wav"))).success();
        let text = heard.stdout.to_lowercase().replace([',', '.', '!'], "");
        assert_eq!(text.split_whitespace().collect::<Vec<_>>().join(" "), SPOKEN, "{heard}");
        assert!(heard.counter(counter) > 500 && heard.counter("handed_over") == 0, "{heard}");
    }
}
