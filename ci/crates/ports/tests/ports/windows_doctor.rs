//! `doctor APP` and `apps` on Windows, with the command in another folder than the application.

use crate::listing::{Listing, text};
use crate::port::{Application, Port};
use ggml_testkit::run;

#[test]
fn an_application_is_found_from_its_program_its_folder_and_a_batch_file() {
    let (application, elsewhere) = (Application::new(Port::Windows), Application::empty(Port::Windows));
    let stock = run(&mut application.compute()).success();
    application.write("start.cmd", "@echo off\r\n\"%~dp0compute.exe\" %*\r\n");
    let folder = format!(r"..\{}", application.path().file_name().unwrap().display());
    for given in [folder.clone(), format!(r"{folder}\compute"), format!(r"{folder}\start.cmd")] {
        let Listing { json, run } = Listing::of(&mut elsewhere.host(&["doctor", "--json", &given]));
        let (seen, cpu) = (&json["application"], &json["application"]["devices"][0]);
        assert_eq!([&seen["kind"], &seen["release"], &cpu["name"]], ["plugins", "0.23.0", "CPU"], "{run}");
        assert!(stock.stderr.contains(text(&cpu["plugin"]).rsplit('\\').next().unwrap()), "{cpu}: {stock}");
        assert!(seen["findings"][0].is_null() && text(&json["host"]["os"]).contains("Windows"), "{run}");
    }

    let apps = Listing::of(application.host(&["apps", "--json"]).env("WINEPATH", "."));
    assert_eq!(apps.json["applications"][0]["name"], "compute.exe", "{}", apps.run);
    let traced = run(&mut elsewhere.host(&["doctor", "--", "cmd"]));
    assert!(traced.status.code() == Some(1) && traced.stderr.contains("only on Linux"), "{traced}");
}
