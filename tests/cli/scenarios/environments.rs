//! A project with named environments.

use super::Transcript;

const CLUSTER: &str = "targets:
  - {driver: 535.183.01, gpus: [v100], glibc: 2.28, nodes: [old/v1]}
  - {driver: 550.54.15, gpus: [a100], glibc: 2.28, nodes: [new/a1]}
";

pub fn environments() -> Transcript {
    let mut transcript = Transcript::login_node();
    transcript.write("cluster.yaml", CLUSTER);
    transcript.run("init --split --target cluster.yaml --without cublas,nvrtc");
    transcript.show("cudapin.yaml");
    transcript.run("status");
    transcript.run("lock");
    transcript.run("install --no-test");
    transcript.run("verify");
    transcript.run_both("status");
    transcript.run("env --format lmod");
    transcript.run("env --format dotenv");
    transcript.run("sbom");
    transcript.run("lock -e v10");

    transcript.comment("On a node that nothing fits");
    transcript.world.add_driver();
    transcript.world.set("DOUBLE_DRIVER", "470.256.02").set("DOUBLE_CUDA", "11040").set("DOUBLE_GPUS", "Tesla K80:37");
    transcript.run("run -- true");
    transcript.run("status");
    transcript
}
