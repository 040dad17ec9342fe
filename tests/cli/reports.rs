//! Reports that people paste: every GPU and driver in one is accounted for, and doubt gives a safe release.

use std::path::Path;

use crate::support::{Ran, World};

fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/reports").join(name)).unwrap()
}

fn lock(report: &str, flags: &str) -> Ran {
    let world = World::bare();
    world.write("report.txt", report);
    world.run(&format!("lock --arch x86_64 --target report.txt {flags}"))
}

fn table(driver: &str, cuda: &str, gpu: &str) -> String {
    format!(
        "| NVIDIA-SMI {driver}  Driver Version: {driver}  CUDA Version: {cuda} |\n\
         |   0  {gpu}   Off | 00000000:01:00.0 Off | 0 |\n\
         | N/A  40C  P8  7W / 70W |  1MiB / 16384MiB |  0%  Default |\n"
    )
}

#[test]
fn other_tools_reports_give_their_driver_gpu_and_glibc() {
    for (name, target, release) in [
        (
            "collect-env.txt",
            "driver 580.95.05 (CUDA 13.0), Tesla V100-PCIE-32GB (sm_70), glibc 2.28, x86_64\n",
            "12.9.",
        ),
        ("device-query.txt", "a driver for CUDA 12.2, Tesla V100-SXM2-32GB (sm_70),", "12.2.2"),
        ("conda-info.txt", "a driver for CUDA 12.8, glibc 2.17, x86_64\n", "12.6.3"),
    ] {
        lock(&fixture(name), "").ok().prints(&format!("Target: {target}")).prints(&format!("\nCUDA {release}"));
    }
    let one_gpu = fixture("collect-env.txt").replace("configuration: \nGPU 0: ", "configuration: ");
    lock(&one_gpu, "").ok().prints("Tesla V100-PCIE-32GB (sm_70)").never("warning");
    lock("CUDA: yes, I think", "").exits(2).says("collect_env").says("deviceQuery").says("conda info");
}

#[test]
fn a_gpu_that_any_line_names_counts() {
    let a100 = table("580.95.05", "13.0", "NVIDIA A100-PCIE-40GB");
    for line in [
        "3b:00.0 3D controller: NVIDIA Corporation GV100GL [Tesla V100 PCIe 32GB] (rev a1)",
        "  Device 0: Tesla P40, compute capability 6.1, VMM: yes",
        "UserWarning: Found GPU1 Quadro M4000 which is of cuda capability 5.2.",
    ] {
        lock(&format!("{a100}{line}\n"), "").ok().prints("\nCUDA 12.9.");
    }
    let harmless = "NVIDIA Release 24.01\nTraining on NVIDIA A100-PCIE-40GB, batch 64\nGPU 0: 1024 MiB used\n";
    lock(&format!("{a100}{harmless}"), "").ok().prints("\nCUDA 13.0.").never("warning");
}

#[test]
fn a_gpu_that_is_mentioned_but_unread_gets_the_safe_release_and_a_warning() {
    let a100 = table("580.95.05", "13.0", "NVIDIA A100-PCIE-40GB");
    for (report, said) in [
        (
            a100.clone() + "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error",
            "line 4 is about a GPU",
        ),
        (a100.clone() + "| N/A  40C  P8  7W / 70W |  1MiB / 16384MiB |  0%  Default |", "2 GPUs, and only 1"),
        ("Driver Version : 580.95.05\nAttached GPUs : 4\n".to_owned(), "4 GPUs, and only 0"),
        ("NVIDIA Z900, 580.95.05\nNVIDIA L4, 580.95.05\n".to_owned(), "NVIDIA Z900"),
    ] {
        lock(&report, "").ok().prints("\nCUDA 12.9.").says(said).says("--gpu");
        lock(&report, "--gpu a100").ok().prints("\nCUDA 13.0.");
    }
}

#[test]
fn an_unknown_gpu_gets_a_release_for_every_gpu_that_its_driver_supports() {
    let unknown = |driver, cuda| table(driver, cuda, "Tesla Z900");
    lock(&unknown("580.95.05", "13.0"), "").ok().prints("\nCUDA 12.9.").says("supports every GPU that driver 580");
    lock(&unknown("590.48.01", "13.1"), "").ok().prints("\nCUDA 13.1.");
    lock(&unknown("570.10", "12.8"), "--prefer smallest").ok().prints("\nCUDA 12.8.");
    lock(&unknown("570.10", "12.8"), "--with cudnn").ok().prints("cudnn 9.10.");
    lock(&unknown("570.10", "12.8"), "--glibc 2.17").ok().prints("\nCUDA 12.6.").says("doesn't support sm_100");
    // An explicit request still wins, and the warning says what it risks.
    lock(&unknown("580.95.05", "13.0"), "--cuda 13").ok().says("doesn't support sm_50, sm_52, sm_60, sm_61, sm_70");
    lock(&fixture("smi-pg503.txt"), "").ok().prints("PG503-216 (sm_70)").prints("\nCUDA 12.9.").never("warning");
}

#[test]
fn a_target_with_no_gpu_keeps_its_release_and_is_warned_when_the_gpu_matters() {
    World::bare().run("lock --driver 580").ok().prints("\nCUDA 13.0.").says("names no GPU").says("sm_70");
    World::bare().run("lock --driver 550").ok().never("warning");
    World::bare().run("lock --driver 580 --gpu a100").ok().never("warning");
}

#[test]
fn a_cuda_version_that_the_driver_cannot_run_by_itself_is_not_believed() {
    lock(&fixture("smi-in-container.txt"), "").ok().prints("\nCUDA 11.7.1").says("probably came from a container");
    lock("driver: 515.65.01\ncuda: 11.8\ngpus: [a100]", "").ok().prints("\nCUDA 11.7.1").says("--cuda");
    let world = World::bare();
    world.write("cudapin.yaml", "targets: [{driver: 515.65.01, cuda: '11.8', gpus: [a100], arch: x86_64}]");
    world.run("lock").ok().prints("\nCUDA 11.7.1").says("--cuda");

    // Jetson and WSL2 number their drivers differently.
    for (driver, cuda, gpu) in [("540.4.0", "12.6", "Orin (nvgpu)"), ("522.06", "11.8", "NVIDIA GeForce RTX 3060")] {
        world.write("report.txt", table(driver, cuda, gpu));
        world.run("probe --target report.txt").ok().prints(cuda).never("warning");
    }
}

#[test]
fn a_row_never_takes_the_driver_of_another() {
    lock(&fixture("decimal-comma.csv"), "").ok().prints("driver 535.98").prints("\nCUDA 12.2.2");
    lock("name, driver_version\nNVIDIA H100 PCIe, 580.65.06\nNVIDIA A30, 535", "").ok().prints("\nCUDA 12.2.2");
    for (report, line) in [
        ("name, driver_version\nNVIDIA H100 PCIe, 580.65.06\nNVIDIA A30, [N/A]", 3),
        ("name,driver_version\nNVIDIA H100 PCIe,580.65.06\nNVIDIA A30,\"535,98\"", 3),
        ("NVIDIA A30, 535\nNVIDIA H100 PCIe, 580.65.06", 1),
        ("NVIDIA H100 PCIe, 580.65.06\n???, 580.65.06", 2),
    ] {
        lock(report, "").exits(2).says(&format!("report.txt:{line}: "));
    }
    let damaged = table("535.54.03", "12.2", "NVIDIA A30").replace("Version: 535", "Version: ###");
    lock(&(table("580.95.05", "13.0", "NVIDIA L4") + &damaged), "").ok().says("A target names no driver");
}

#[test]
fn a_header_that_was_retyped_still_gives_the_driver() {
    for header in ["Name,Driver Version,Compute Cap", "name,Treiber,compute_cap"] {
        lock(&format!("{header}\nTesla V100, 580.65.06, 7.0"), "")
            .ok()
            .prints("driver 580.65.06 (CUDA 13.0), Tesla V100");
    }
    lock("version: '1'\ntargets: [{driver: 550}]", "").ok().prints("\nCUDA 12.4.1");
    lock("name\nTesla V100", "").exits(1).says("the target has a GPU, but nothing says which driver");
}

#[test]
fn a_row_with_a_bare_gpu_name_counts() {
    lock("NVIDIA A30\t8.0\n6000pro_maxq\t12.0", "--driver 550").ok().prints("6000pro_maxq (sm_120)");
    lock("NVIDIA A30, 580.65.06\n1080ti, 580.65.06", "").ok().prints("\nCUDA 12.9");
}

#[test]
fn a_jetson_board_that_names_no_gpu_gets_a_warning() {
    let report = "# R36 (release), REVISION: 4.0, BOARD: generic, EABI: aarch64";
    lock(report, "--driver 12.6").ok().says("line 1 is from a Jetson board");
}

#[test]
fn gpu_names_as_drivers_and_slurm_sites_spell_them() {
    let listed = fixture("gpu-names.tsv");
    let more = "1080ti 6.1,gtx1080ti 6.1,titanxp 6.1,gtxtitanx 5.2,tesla_k80 3.7,v100s 7.0,p100l 6.0,rtx2080super 7.5,\
                quadrortx8000 7.5,rtx8000 7.5,nvidia_a100-sxm4-80gb 8.0,a100_3g.20gb 8.0,nvidiaa40 8.6,rtxa6000 8.6,\
                a5000_24gb 8.6,3090ti 8.6,3050 8.6,ada6000 8.9,rtx6000ada 8.9,l40s 8.9,h100nvl 9.0,rtxpro6000 12.0,\
                pro6000 12.0,gtx780m 3.0,mx450 7.5,cmp70hx 8.6,ax800 8.0,pg509-210 8.0,rtx6000d 12.0";
    let pairs = listed.lines().skip(1).map(|line| line.split_once('\t').unwrap());
    let (names, expected): (Vec<_>, Vec<_>) =
        pairs.chain(more.split(',').map(|it| it.split_once(' ').unwrap())).unzip();
    let world = World::bare();
    world.write("node.yaml", format!("driver: 580\ngpus: {names:?}"));
    let read = world.run("probe --json --target node.yaml").ok().json();
    for (index, name) in names.iter().enumerate() {
        assert_eq!(read["targets"][0]["gpus"][index]["capability"], expected[index], "{name}");
    }
    let refused = world.run("lock --driver 580 --gpu rtx6000");
    for meaning in ["Quadro RTX 6000", "RTX A6000", "RTX 6000 Ada", "RTX PRO 6000"] {
        refused.exits(2).says(meaning);
    }
}

#[test]
fn a_target_file_for_thousands_of_nodes_reads_back() {
    let world = World::bare();
    let rows = "NVIDIA A100-SXM4-80GB, 550.54.15\n".repeat(8);
    world.write("joined.csv", rows.repeat(2000));
    // Each node's GPU name differs, so that no two nodes merge.
    let labelled = (0..2000).map(|node| {
        let gpus = format!("n{node}: GPU 0: NVIDIA A100-SXM4-80GB rev {node} (UUID: GPU-1)\n").repeat(8);
        format!("n{node}: Driver Version: 550.54.15\n{gpus}")
    });
    world.write("labelled.log", labelled.collect::<String>());
    for (log, targets) in [("joined.csv", 1), ("labelled.log", 2000)] {
        world.run(&format!("probe --target {log} -o cluster.yaml")).ok();
        let read = world.run("probe --json --target cluster.yaml").ok().json();
        assert_eq!(read["targets"].as_array().unwrap().len(), targets);
    }
}

#[test]
fn two_reports_that_are_alike_once_corrected_are_one_target() {
    let world = World::bare();
    let header = |cuda| format!("| NVIDIA-SMI 550.54.15  Driver Version: 550.54.15  CUDA Version: {cuda} |\n\n");
    world.write(
        "job.log",
        [
            header("12.8"),
            "GPU 0: Tesla T4 (UUID: GPU-1)\n".into(),
            header("12.4"),
            "GPU 0: Tesla T4 (UUID: GPU-2)\n".into(),
        ]
        .concat(),
    );
    let ran = world.run("probe --target job.log --json");
    assert_eq!(ran.ok().says("is shown with CUDA 12.8").json()["targets"].as_array().unwrap().len(), 1);
}
