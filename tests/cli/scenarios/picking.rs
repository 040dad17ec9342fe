//! Choosing a framework's build.

use super::{PLATFORM, Transcript};

pub fn pick() -> Transcript {
    let mut t = Transcript::built_in();
    t.run_both(&format!("pick torch --driver 550.54.15 --gpu a100 --python 3.12 {PLATFORM}"));
    for arguments in [
        "torch --driver 595 --gpu h100 --python 3.12",
        "torch --driver 595 --gpu h100 --python 3.9",
        "'torch<2.9' --driver 595 --gpu h100 --python 3.12",
        "torch --driver 580",
        "torch --cuda 12.4 --python 3.12",
        "jax --driver 580 --gpu v100 --python 3.12",
        "cupy --driver 470 --gpu k80 --python 3.12",
        "torch --driver 550 --gpu a100 --python 3.12 --quiet",
    ] {
        t.run(&format!("pick {arguments} {PLATFORM}"));
    }
    t
}

pub fn pick_errors() -> Transcript {
    let mut t = Transcript::built_in();
    t.run_both(&format!("pick torch --driver 580 --gpu p100,b200 --python 3.12 {PLATFORM}"));
    t.run("pick torch --driver 550 --gpu gh200 --glibc 2.34 --arch aarch64 --python 3.12");
    for arguments in [
        "torch",
        "tourch",
        "'torch<two'",
        "'torch>=3' --driver 580 --gpu a100 --python 3.12",
        "'torch>=2.11' --driver 550 --gpu a100 --python 3.12",
        "torch --driver 580 --gpu b200 --python 3.8",
        "tensorflow --driver 580 --gpu b200 --python 3.12",
    ] {
        t.run(&format!("pick {arguments} {PLATFORM}"));
    }
    t
}
