//! Projects with named environments.

mod choosing;
mod installing;
mod locking;
mod splitting;

use std::process::Command;

use crate::support::{Ran, Run, World, doubles};

/// With the doubles' catalog, `old` gets CUDA 12.2.1 and `new` gets 12.4.1.
pub const TWO_KINDS: &str = "\
environments:
  old: {targets: [{driver: 535.183.01, gpus: [v100], glibc: 2.28}]}
  new: {targets: [{driver: 550.54.15, gpus: [a100], glibc: 2.28}]}
";
pub const INSTALL_ALL: &str = "install --no-test";

/// A machine's driver, the CUDA version that it reports, and its GPUs, as the doubles take them.
pub type Node = [&'static str; 3];
pub const OLD: Node = ["535.183.01", "12020", "Tesla V100-SXM2-32GB:70"];
pub const NEW: Node = ["550.54.15", "12040", "NVIDIA A100-SXM4-80GB:80"];
pub const K80: Node = ["470.256.02", "11040", "Tesla K80:37"];

pub trait OnNode {
    fn on(&mut self, node: Node) -> &mut Self;
}

impl OnNode for Command {
    fn on(&mut self, node: Node) -> &mut Self {
        let libraries = std::env::join_paths([doubles::path("driver"), doubles::path("nvml")]).unwrap();
        self.env("LD_LIBRARY_PATH", libraries)
            .envs(["DOUBLE_DRIVER", "DOUBLE_CUDA", "DOUBLE_GPUS"].into_iter().zip(node))
    }
}

fn run_on(world: &World, node: Node, line: &str) -> Ran {
    world.command(line).on(node).ran()
}

/// A login node, with both of `TWO_KINDS` installed.
pub fn installed() -> World {
    let world = World::with_extras();
    world.write("cudapin.yaml", TWO_KINDS);
    world.run(INSTALL_ALL).ok();
    world
}

/// A file in an environment's prefix, relative to the project.
fn in_prefix(name: &str, file: &str) -> String {
    format!(".cuda/environments/{name}-{}/{file}", std::env::consts::ARCH)
}
