//! Following the hint of a common error or finding fixes the problem, and loses nothing.
//!
//! Each test runs twice: for a user who gives flags, and for one who keeps a `cudapin.yaml`.

mod user;

use serde_json::Value;

use crate::forward::on_driver;
use crate::support::programs::{CALLS_CUDART, MAIN};
use crate::support::server::Reply;
use user::{Habit, User};

const INSTALL: &str = "cudapin install --no-test";
const RUN: &str = "cudapin run -- /bin/sh -c :";

fn each_user(test: impl Fn(&mut User)) {
    [Habit::Flags, Habit::ConfigFile].into_iter().for_each(|habit| test(&mut User::new(habit)));
}

/// Users who have installed CUDA 12.4.1 for driver 550.
fn each_installed_user(test: impl Fn(&mut User)) {
    each_user(|user| test(user.install("550")));
}

fn remove(user: &User, name: &str) {
    std::fs::rename(user.world.path(name), user.world.outside("removed")).unwrap();
}

/// Puts an old cudart on the library path, as a site's module does.
fn load_site_module(user: &mut User) {
    user.world.library("../site/libcudart.so.12", "int cudaRuntimeGetVersion(int *v) { return *v = 1, 0; }", "");
    let folders = [user.world.outside("site"), crate::support::doubles::path("driver")];
    user.world.set("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
}

fn build_app(user: &User, flags: &str) {
    user.world.compile("app", &[CALLS_CUDART, MAIN].concat(), &format!("-L.cuda/lib -lcudart {flags}"));
}

#[test]
fn no_lock() {
    each_user(|user| user.follows("cudapin sbom", "there is no cudapin.lock", "Run"));
}

#[test]
fn no_driver_on_a_login_node() {
    each_user(|user| {
        user.world.unset("LD_LIBRARY_PATH");
        user.follows(INSTALL, "error: ", "Describe it");
    });
}

#[test]
fn no_gpu_to_test() {
    each_installed_user(|user| {
        user.world.unset("LD_LIBRARY_PATH");
        user.follows("cudapin test", "no GPU was reached", "pass");
    });
}

#[test]
fn nothing_installed() {
    each_installed_user(|user| {
        remove(user, ".cuda");
        user.follows(RUN, "no CUDA is installed", "Run");
    });
}

#[test]
fn nothing_installed_in_the_prefix_that_a_flag_names() {
    each_installed_user(|user| user.follows("cudapin env --prefix 'my cuda'", "no CUDA is installed", "Run"));
}

#[test]
fn lock_out_of_date() {
    each_installed_user(|user| {
        user.ask("cuda", "12.2").follows("cudapin install --locked --no-test", "is out of date", "Run");
    });
}

#[test]
fn prefix_older_than_the_lock() {
    each_installed_user(|user| {
        user.ask("cuda", "12.2").run_once("cudapin lock");
        user.follows(RUN, "warning: ", "Run");
    });
}

#[test]
fn status_finds_something_to_do() {
    each_installed_user(|user| {
        user.ask("cuda", "12.2").run_once("cudapin lock");
        user.follows("cudapin status", "doesn't match the lock", "Run");
        remove(user, ".cuda/lib/libcudart.so.12");
        user.follows("cudapin status", "is damaged", "Run");
    });
}

#[test]
fn library_gone_from_the_prefix() {
    for (command, symptom) in
        [(RUN, "is damaged"), ("cudapin verify", "has 1 problem"), ("cudapin doctor", "-damaged]")]
    {
        each_installed_user(|user| {
            remove(user, ".cuda/lib/libcudart.so.12");
            user.follows(command, symptom, "Run");
        });
    }
}

#[test]
fn release_too_new_for_the_driver() {
    for lead in ["CUDA 12.2.1 fits", "On a data-centre GPU"] {
        each_user(|user| user.install("535").ask("cuda", "12.4").follows(INSTALL, "no CUDA release", lead));
    }
}

#[test]
fn remembered_release_too_new_for_another_driver() {
    let mut user = User::new(Habit::Flags);
    user.ask("cuda", "12.4").install("550").follows(
        "cudapin lock --driver 535",
        "no CUDA release",
        "The lock remembers",
    );
}

#[test]
fn source_lacks_a_component() {
    each_installed_user(|user| user.ask("source", "wheels").follows(INSTALL, "no CUDA release", "Another source"));
}

#[test]
fn forward_compatibility_on_a_geforce_card() {
    each_user(|user| {
        on_driver(&mut user.world, "535.183.01", "12020");
        user.world.set("DOUBLE_GPUS", "NVIDIA GeForce RTX 4090:89");
        user.ask("compat", "forward").follows(INSTALL, "error 804", "Lock with");
    });
}

#[test]
fn forward_compatibility_fails_on_this_machine() {
    each_user(|user| {
        on_driver(&mut user.world, "535.183.01", "12020");
        user.ask("compat", "forward").install("535");
        user.world.set("DOUBLE_FAULT", "forward=804");
        user.follows("cudapin doctor", "[forward-failed]", "Forward compatibility needs");
    });
}

#[test]
fn a_flag_drops_a_component() {
    let mut user = User::new(Habit::Flags);
    user.install("550").ask("with", "npp").follows(INSTALL, "This drops cudnn", "To add to it");
}

#[test]
fn mirror_lacks_a_file() {
    each_user(|user| {
        user.world.server.behave(|request| match request.path.starts_with("/conda-forge") {
            true => Reply::status(404),
            false => Reply::Normal,
        });
        user.follows(INSTALL, "404", "Pick another source");
    });
}

#[test]
fn offline_with_an_empty_cache() {
    each_user(|user| {
        user.run_once("cudapin lock").follows("cudapin install --no-test --offline", "--offline is set", "hint: ");
    });
}

#[test]
fn node_with_an_older_driver() {
    for (command, symptom) in [
        ("cudapin status", "can't run on this machine"),
        ("cudapin doctor", "[prefix-unfit]"),
        ("cudapin test", "can't run CUDA 12.4.1"),
    ] {
        each_installed_user(|user| {
            on_driver(&mut user.world, "535.183.01", "12020");
            user.follows(command, symptom, "To lock for");
        });
    }
}

#[test]
fn failure_on_the_gpu_that_another_release_might_not_have() {
    for fault in ["cudaGetDeviceCount=35", "cuModuleLoadData=222", "cublasSgemm_v2=8"] {
        each_installed_user(|user| {
            // The fault stands for a misfit that the tables don't know of, so it lasts until this node is a target.
            on_driver(&mut user.world, "550.90.07", "12040");
            let is_target = "case \"$(while read -r line; do echo \"$line\"; done < cudapin.lock)\" in *550.90.07*)";
            user.follows(
                &format!("{is_target} ;; *) export DOUBLE_FAULT={fault} ;; esac; cudapin test"),
                " gave ",
                "To lock for",
            );
        });
    }
}

#[test]
fn node_with_an_older_glibc() {
    each_user(|user| {
        let mut catalog: Value = serde_json::from_str(&user.world.read("../catalog.json")).unwrap();
        let newest = catalog["releases"].as_array_mut().unwrap().last_mut().unwrap();
        newest["packages"].as_array_mut().unwrap().iter_mut().for_each(|package| package["glibc"] = "2.28".into());
        user.world.write("../catalog.json", catalog.to_string());
        user.install("550").world.set("MACHINE_GLIBC", "2.17");
        user.follows("cudapin test", "can't load the prefix", "To lock for");
    });
}

#[test]
fn program_needs_a_library_that_the_prefix_lacks() {
    for app in ["app", "../elsewhere/app"] {
        each_installed_user(|user| {
            user.world.linked_to(app, &["libnppc.so.12"], &[]);
            user.follows(&format!("cudapin doctor {app}"), "[library-missing]", "fix: ");
        });
    }
}

#[test]
fn program_needs_a_library_that_without_names() {
    each_user(|user| {
        user.ask("without", "npp").install("550").world.linked_to("app", &["libnppc.so.12"], &[]);
        user.follows("cudapin doctor app", "[library-missing]", "Run");
    });
}

#[test]
fn program_doesnt_find_the_prefix() {
    for lead in ["Start the program", "run `cudapin rpath"] {
        each_installed_user(|user| {
            build_app(user, "");
            user.follows("cudapin doctor app", "[library-missing]", lead);
        });
    }
}

#[test]
fn a_sites_library_hides_the_prefixs() {
    each_installed_user(|user| {
        build_app(user, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/.cuda/lib");
        load_site_module(user);
        user.follows("cudapin doctor app", "[library-shadowed]", "fix: ");
    });
}

#[test]
fn a_sites_nvcc_is_too_new() {
    each_installed_user(|user| {
        user.world.script("nvcc", "echo 'Cuda compilation tools, release 13.0, V13.0.1'");
        user.follows("cudapin doctor", "[nvcc-too-new]", "fix: ");
    });
}

#[test]
fn the_default_gcc_is_too_new() {
    each_installed_user(|user| {
        user.world.script("nvcc", "echo 'Cuda compilation tools, release 12.4, V12.4.1'");
        user.world.gcc("g++", "14.2.0");
        user.world.gcc("g++-12", "12.3.0");
        user.follows("cudapin doctor", "[nvcc-gcc]", "fix: ");
    });
}

#[test]
fn cuda_home_names_a_folder_that_is_gone() {
    each_installed_user(|user| {
        user.world.set("CUDA_HOME", "/nowhere");
        user.follows("cudapin doctor", "[root-missing]", "run `eval");
    });
}
