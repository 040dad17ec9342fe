//! The exit code, stdout and stderr of every command, compared whole with the files in `snapshots/`.
//!
//! After an intended change, run `INSTA_UPDATE=always cargo test --test cli snapshots::` and review `git diff`.

use std::sync::LazyLock;

use crate::scenarios::{self, Recording};

/// Makes a test of each scenario, and lists them all in `RECORDINGS`.
macro_rules! snapshots {
    ($($module:ident: $($name:ident),+;)+) => {
        /// A scenario runs once, however many tests read what it printed.
        mod recorded {
            use super::*;
            $($(
                #[allow(non_upper_case_globals)]
                pub static $name: LazyLock<Recording> = LazyLock::new(|| scenarios::$module::$name().finish());
            )+)+
        }

        pub static RECORDINGS: &[&LazyLock<Recording>] = &[$($(&recorded::$name),+),+];

        $($(
            #[test]
            fn $name() {
                insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
                    insta::assert_snapshot!(stringify!($name), recorded::$name.text);
                });
            }
        )+)+
    };
}

snapshots! {
    usage: help, usage_errors, file_errors;
    locking: init, lock, lock_files, lock_warnings, lock_for, lock_errors, add_on_errors, list, sbom;
    installing: install, install_json, install_upgrade, install_extras, install_forward, install_for, install_errors,
        add_and_remove, status, download_errors, fetch, verify, cache, catalog_update;
    activating: run, env, env_for_builds, env_forward, rpath, kernel, no_prefix;
    diagnosing: probe, test, test_failures, slurm, doctor_machine, doctor_prefix, doctor_program, doctor_process;
    picking: pick, pick_errors;
    environments: environments;
    imaging: image, image_json, image_bases, image_errors;
}
