use crate::support::{Ran, World};

fn lock_with(yaml: impl AsRef<[u8]>) -> (World, Ran) {
    let world = World::bare();
    world.write("cudapin.yaml", yaml);
    let ran = world.run("lock");
    (world, ran)
}

const CLEAN: &str =
    "cuda: \"12.4\"\nwithout: [nvrtc]\ntargets:\n  - {driver: \"570.10\", gpus: [a100, \"8.6\"], glibc: \"2.30\"}\n";

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let expected = lock_with(CLEAN).0.read("cudapin.lock");
    assert!(expected.contains("'2.30'") && expected.contains("'570.10'"));
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in [
        CLEAN.replace('"', "").into(),
        CLEAN.replace('\n', "\r\n").into(),
        format!("\u{feff}---\n# mine\n{CLEAN}").into(),
        CLEAN.to_uppercase().into(),
        CLEAN.replace("[nvrtc]", "nvrtc\nwith:\nprefer:").into(),
        CLEAN.replace("  - {", "  {").into(),
        utf16,
    ] {
        let (world, ran) = lock_with(&form);
        ran.ok();
        assert_eq!(world.read("cudapin.lock"), expected, "{}", String::from_utf8_lossy(&form));
    }
    lock_with("cuda: 12.10").1.exits(1).says("cudapin.yaml:1").says("matching 12.10");
    lock_with("# nothing yet\n").1.exits(1).says("--driver");
}

#[test]
fn a_slip_gets_its_line_and_a_suggestion() {
    for (yaml, line, said) in [
        ("version: 1\ncdua: 12", 2, "did you mean `cuda`"),
        ("targets:\n  - driver: 550\n    gpu: [a100]", 3, "did you mean `gpus`"),
        ("targets:\n  - driver: 550\n    gpus:\n      - t4\n      - a1000x0", 5, "a1000x0"),
        ("cuda: 12\n\nwith: [nvrct]", 3, "did you mean `nvrtc`"),
        ("\ncuda: cu124", 2, "did you mean `12.4`"),
        ("cuda: 12\nwith: [nvrtc", 3, "not valid YAML"),
        ("cuda: >=12.2", 1, "quote"),
        ("targets:\n  - '550.54'", 2, "{driver:"),
    ] {
        let ran = lock_with(yaml.replace("a1000x0", "v1000")).1;
        ran.exits(2).says(&format!("cudapin.yaml:{line}:")).says(&said.replace("a1000x0", "did you mean `V100`"));
    }
    lock_with("driver: 550").1.exits(2).says("Put it in a target");
    lock_with("prefix: /scratch/$USER/cuda").1.exits(2).says("aren't expanded");
    lock_with("cuda:\u{a0}12").1.exits(2).says("no-break space");
    lock_with("version: '1'\ncuda: 12").1.ok();
    lock_with("cuda: 12\ncuda: 13").1.exits(2).says("duplicate");
    lock_with("version: 2\nfuture: 1").1.exits(2).says("newer than this cudapin");
}

#[test]
fn huge_and_deep_files_are_refused() {
    lock_with("# padding\n".repeat(60_000)).1.exits(2).says("limit of 512 KiB");
    for deep in ["[".repeat(400_000), "- ".repeat(200_000), "[\"]\",".repeat(80_000), "{a: ".repeat(100_000)] {
        lock_with(format!("with:\n  {deep}")).1.exits(2).says("limit of 16 levels");
    }
    let aliases =
        (1..30).map(|level| format!("  - &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect::<Vec<_>>().concat();
    lock_with(format!("with:\n  - &a0 nvrtc\n{aliases}")).1.exits(2);
}

#[test]
fn a_flag_beats_the_file_and_the_file_beats_the_lock() {
    let (world, _) = lock_with(CLEAN);
    world.run("lock --cuda 12.2 --with nvrtc").ok().prints("CUDA 12.2.2").prints("nvrtc");
    world.run("lock").ok().prints("CUDA 12.4.1").never("nvrtc 12");
    world.write("nodes/gpu.txt", "535.183.01");
    world.write("cudapin.yaml", "targets: [nodes/gpu.txt]");
    world.run("lock").ok().prints("CUDA 12.2.2");
}
