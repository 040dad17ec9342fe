use super::*;
use crate::catalog::{DriverSpec, Framework, GpuSpec, HARDWARE};
use crate::model::Arch;

/// From words such as `550 a100,v100 2.28 x86_64`.
fn target(description: &str) -> Target {
    let mut words = description.split(' ');
    let (driver, cuda) = words.next().unwrap().parse::<DriverSpec>().unwrap().split();
    Target {
        cuda: cuda.or(HARDWARE.cuda_for_driver(driver.as_ref().unwrap())),
        driver,
        gpus: words.next().unwrap().split(',').map(|name| name.parse::<GpuSpec>().unwrap().0).collect(),
        glibc: words.next().unwrap_or("2.28").parse().unwrap(),
        arch: words.next().map_or(Arch::X86_64, |arch| arch.parse().unwrap()),
        glibc_assumed: false,
        arch_assumed: false,
        nodes: Vec::new(),
    }
}

fn pick_for(spec: &str, python: &str, targets: &[Target]) -> Result<Pick> {
    pick(Query { spec: &spec.parse().unwrap(), cuda: None, python: python.parse().ok(), targets })
}

#[test]
fn each_turning_point_changes_the_answer() {
    for (spec, python, targets, expected) in [
        ("torch", "3.12", "595 a100", "torch==2.16.0 native"),
        ("torch", "3.12", "580 b200", "torch==2.16.0 minor"),
        ("torch", "3.10", "580 b200", "torch==2.14.1 native"),
        ("torch", "3.13t", "580 h100", "torch==2.12.0 native"),
        ("torch", "3.12", "550 a100", "torch==2.10.0 minor"),
        ("torch", "3.12", "580 v100;580 b200", "torch==2.10.0 native"),
        ("torch", "3.9", "580 a100", "torch==2.8.0 native"),
        ("torch", "3.12", "580 p100", "torch==2.7.1 native"),
        ("torch", "3.12", "550 a100 2.17", "torch==2.6.0 native"),
        ("torch", "3.11", "470 k80", "torch==2.0.1 minor"),
        ("torch", "3.12", "580 gh200 2.34 aarch64;580 t4", "torch==2.16.0 minor"),
        ("PyTorch < 2.9", "3.12", "580 a100", "torch==2.8.0 native"),
        ("torch=2.5", "3.12", "580 a100", "torch==2.5.1 native"),
        ("jax", "3.12", "620 h100", "jax[cuda13]==0.12.1 native"),
        ("jax[cuda12]", "3.11", "580 h100", "jax[cuda12]==0.10.2 native"),
        ("jax", "3.12", "580 v100", "jax[cuda12]==0.12.1 nvidia-cudnn-cu12<9.11 native"),
        ("jax", "3.12", "550 a100 2.17", "jax[cuda12]==0.5.3 minor"),
        ("tensorflow", "3.12", "550 h100", "tensorflow[and-cuda]==2.22.1 minor"),
        ("tensorflow", "3.12", "550 m40", "tensorflow[and-cuda]==2.16.2 native"),
        ("cupy", "3.12", "470 k80", "cupy-cuda11x==13.6.0 native"),
        ("cupy-cuda13x", "3.12", "620 b300", "cupy-cuda13x[ctk]==14.2.0 native"),
        ("numba", "3.12", "580 v100", "numba-cuda[cu12]==0.30.4 native"),
        ("onnxruntime-gpu", "3.12", "620 h100", "onnxruntime-gpu[cuda,cudnn]==1.32.0 native"),
        ("onnxruntime", "3.12", "620 b200", "onnxruntime-gpu[cuda,cudnn]==1.28.0 native"),
    ] {
        let choice = pick_for(spec, python, &targets.split(';').map(target).collect_vec()).unwrap().choice;
        assert_eq!(
            format!("{} {}", choice.requirements.join(" "), choice.compatibility),
            expected,
            "{spec} on {targets}"
        );
    }
}

#[test]
fn what_no_build_runs_on_is_refused() {
    for (spec, targets) in [
        ("tensorflow", "580 b200"),
        ("tensorflow", "580 gh200 2.34 aarch64"),
        // Its cubin is sm_100a, which only a B200 runs.
        ("onnxruntime", "580 b300"),
        ("jax", "470 v100"),
        ("jax", "550 orin 2.35 aarch64"),
        ("torch", "550 gh200 2.34 aarch64"),
        ("torch", "580 p100,b200"),
    ] {
        let error = pick_for(spec, "3.11", &[target(targets)]).err().unwrap();
        assert_eq!(error.kind, crate::error::ErrorKind::NothingFits, "{spec} on {targets}");
    }
}

#[test]
fn a_gpu_that_cannot_be_identified_may_be_the_oldest() {
    let unknown =
        Target { gpus: vec![Gpu { name: Some("Graphics Device".to_owned()), capability: None }], ..target("580 t4") };
    let picked = pick_for("torch", "3.12", &[unknown]).unwrap();
    assert_eq!(picked.choice.requirements, ["torch==2.7.1"]);
    assert!(picked.warnings[0].contains("doesn't support sm_100"), "{:?}", picked.warnings);
}

/// The answer for two machines never beats the answer for either, and it never ignores one.
#[test]
fn a_further_target_only_narrows_the_choice() {
    let machines =
        ["470 k80", "535 p100 2.17", "550 a100", "570 b200", "580 v100", "595 gh200 2.34 aarch64"].map(target);
    for (framework, [one, other]) in Framework::all().iter().cartesian_product(machines.iter().array_combinations()) {
        let Ok(both) = pick_for(&framework.name, "3.11", &[one.clone(), other.clone()]) else { continue };
        for alone in [one, other].map(std::slice::from_ref) {
            assert!(
                pick_for(&framework.name, "3.11", alone).unwrap().choice.build.version >= both.choice.build.version
            );
            let exact = pick_for(&both.choice.requirements[0], "3.11", alone).unwrap();
            assert_eq!(exact.choice.build.version, both.choice.build.version);
        }
    }
}
