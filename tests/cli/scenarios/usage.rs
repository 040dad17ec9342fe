//! Help, and mistakes in flags and files.

use super::{PLATFORM, Transcript};

pub fn help() -> Transcript {
    let mut t = Transcript::built_in();
    t.run("--version");
    t.run("--help");
    let commands = "install,add,remove,status,run,env,rpath,test,doctor,pick,kernel,image,probe,init,lock,list,fetch,verify,sbom,cache,\
                    cache dir,cache list,cache prune,catalog,catalog update,completions";
    for command in commands.split(',') {
        t.run(&format!("{command} --help"));
    }
    t
}

pub fn usage_errors() -> Transcript {
    let mut t = Transcript::built_in();
    for line in ["", "instal", "run", "fetch", "completions dos", "env --format yaml", "lock -q -v"] {
        t.run(line);
    }
    for flags in [
        "--drivr 550",
        "--driver new",
        "--driver 550 --gpu a1000x",
        "--driver 550 --gpu sm_1",
        "--driver 550 --with cudn",
        "--driver 550 --with thrust",
        "--driver 550 --for candel",
        "--driver 550 --source pypi",
        "--driver 550 --cuda twelve",
        "--driver 550 --glibc musl",
        "--driver 550 --arch ppc64le",
        "--driver 550 --with cusolver --without cublas",
        "--driver 550 --with nccl --without nccl",
        "--driver 550 --without cudart,cublas,nvrtc",
        "--check --upgrade",
    ] {
        t.run_both(&format!("lock {flags}"));
    }
    t.run_both("test --timeout soon");
    t.run_both("CUDAPIN_TEST_TIMEOUT=soon test");
    t.world.unset("HOME").unset("CUDAPIN_CACHE_DIR");
    t.comment("Neither HOME nor CUDAPIN_CACHE_DIR is set.");
    t.run_both("cache dir");
    t
}

pub fn file_errors() -> Transcript {
    let mut t = Transcript::built_in();
    for yaml in [
        "cuda: [",
        "cuda: 12\nwiht: [nvcc]",
        "with: [nvcc, cudn]",
        "version: 2",
        "targets:\n  - {driver: 550, gpu: a100}",
        "targets: [absent.yaml]",
        "cuda: 14\ntargets: [{driver: 550, gpus: [a100], glibc: 2.28, arch: x86_64}]",
    ] {
        t.write("cudapin.yaml", yaml);
        t.run_both("lock");
    }
    t.remove("cudapin.yaml");
    for lock in ["version: 3", "version: 1\ncuda: 12.4.1", "<<<<<<< HEAD\nversion: 1\n=======\n>>>>>>> other"] {
        t.write("cudapin.lock", lock);
        t.run_both("lock");
    }
    t.remove("cudapin.lock");
    for catalog in ["{\"version\": 2}", "["] {
        t.write("site.json", catalog);
        t.run_both("lock --driver 550 --catalog site.json");
    }
    t.run_both("lock --driver 550 --catalog absent.json");
    t.write("report.txt", "hello");
    t.run_both("lock --target report.txt");
    t.run_both("lock --target absent.txt");
    t.run_both("lock --project absent --check");
    t.write("cudapin.yml", "cuda: 11");
    t.write("../cache/v1/catalog.json", "[");
    t.run(&format!("lock --driver 550 --gpu a100 {PLATFORM}"));
    t
}
