//! Finding, opening and measuring cores.

use ggml_plugin_abi::{Core, CoreError, Layout, Module, Type, TypeInfo};
use ggml_testkit::{LAYOUT_C, Release, in_child, in_each_layout};

#[test]
fn a_core_opened_locally_is_found_and_measured() {
    in_each_layout(|release| {
        assert!(matches!(Core::current(), Err(CoreError::NotLoaded)));
        // SAFETY: this is ggml's own registry library, which loads its core with `RTLD_LOCAL` as it would under Python
        // or Node.
        let _registry = unsafe { Module::open(&release.registry()) }.unwrap();
        let core = Core::current().unwrap();
        let (layout, compute_flag) = match release.0 {
            "0.9.4" => (Layout::A, false),
            "0.9.7" => (Layout::A, true),
            "0.17.0" | "0.23.0" => (Layout::B, true),
            _ if release == LAYOUT_C => (Layout::C, true),
            _ => (Layout::D, true),
        };
        assert_eq!((core.layout(), core.quirks().compute_flag, core.quirks().use_counts), (layout, compute_flag, true));
        assert_eq!(core.path().canonicalize().unwrap(), release.core().canonicalize().unwrap());
    });
}

#[test]
fn two_cores_are_not_guessed_between_and_a_choice_is_final() {
    in_child(&["two cores"], |_| {
        let (old, new) = (Release("0.9.4").core(), Release("1.0.0").core());
        // SAFETY: both files are cores from ggml's own releases, which the tests trust.
        unsafe {
            let _both = [Module::open(&old).unwrap(), Module::open(&new).unwrap()];
            assert!(matches!(Core::current(), Err(CoreError::Ambiguous(cores)) if cores.len() == 2));
            assert_eq!(Core::open(&new).unwrap().layout(), Layout::D);
            assert!(matches!(Core::open(&old), Err(CoreError::AlreadyChosen { .. })));
            assert_eq!(Core::open(&new).unwrap().layout(), Layout::D);
        }
    });
}

#[test]
fn a_library_that_is_no_core_is_refused_by_name() {
    let libc = Module::loaded().into_iter().find(|module| module.path().ends_with("libc.so.6")).unwrap();
    // SAFETY: libc is already loaded, so opening it runs no code.
    let error = unsafe { Core::open(libc.path()) }.unwrap_err().to_string();
    assert!(
        error.contains("libc.so.6 is not a supported ggml core") && error.contains("ggml_backend_buffer_init"),
        "{error}"
    );
}

#[test]
fn the_cores_codecs_round_trip() {
    in_each_layout(|release| {
        // SAFETY: the core is from one of ggml's own releases, and every release has these types.
        let types = unsafe {
            let core = Core::open(&release.core()).unwrap();
            [(Type::F16, 0.001), (Type::Q8_0, 0.01), (Type::Q4_K, 0.1), (Type::IQ3_S, 0.4)]
                .map(|(ty, error)| (TypeInfo::new(core, ty), error))
        };
        let values: Vec<f32> = (0..256).map(|index| (index as f32).sin()).collect();
        for (info, error) in types {
            let (mut blocks, mut back) = (vec![0; info.row_bytes(256)], vec![0.0; 256]);
            info.encode(&values, &mut blocks);
            info.decode(&blocks, &mut back);
            assert!(values.iter().zip(&back).all(|(value, back)| (value - back).abs() < error), "{info:?}");
        }
    });
}
