//! Tests unmodified whisper.cpp on the plugin.

use crate::rig::SOFTWARE;
use ggml_testkit::{App, plugin, run, script};

#[test]
#[ignore = "builds whisper.cpp, and takes minutes on the software adapter"]
fn it_transcribes_speech_as_the_cpu_does() {
    let staged = script("stage-whisper", &[]);
    let app = App::copy_of(&staged).with_env(SOFTWARE, "1").with_env("OMP_WAIT_POLICY", "passive");
    let transcription = || {
        let mut command = app.command("whisper-cli");
        // The sample's 11 seconds fill 550 of the encoder's 1,500 positions.
        command.args(["-t", "1", "--no-timestamps", "--audio-ctx", "768", "--beam-size", "1", "--best-of", "1", "-m"]);
        command.arg(staged.join("tiny-q8_0.bin")).arg(staged.join("speech.wav"));
        command
    };
    let on_cpu = run(&mut transcription()).success();
    let on_gpu = run(transcription().env("GGML_BACKEND_PATH", plugin("webgpu"))).success();
    // Whether a pause gets a comma is a near tie, which the backends' different rounding decides.
    let [heard, expected] = [&on_gpu, &on_cpu].map(|run| run.stdout.replace(',', ""));
    assert!(heard.contains("ask not what your country can do for you"), "{on_gpu}");
    assert_eq!(heard, expected);
    assert!(on_gpu.stderr.contains("using WebGPU0 backend") && on_gpu.counter("dispatches") > 1000, "{on_gpu}");
}
