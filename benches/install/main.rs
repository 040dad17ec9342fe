//! Times installing CUDA 12.8.1's default components, against uv, pixi and micromamba. See `docs/performance.md`.
//!
//!     cargo bench --bench install [-- cold each all warm tenfold nvcc]

mod chart;
mod mirror;
#[path = "../support/mod.rs"]
mod support;
mod tools;

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use sha2::Digest;

use chart::Panel;
use mirror::{Limit, Mirror};
use support::{CUDAPIN, MIB, Sample, disk_mib, is_wanted, measure, median, median_of, peak, print_row, reset};
use tools::{Setup, Tool};

const TOOLS: [Tool; 5] =
    [Tool::Cudapin("conda-forge"), Tool::Cudapin("wheels"), Tool::Uv, Tool::Pixi, Tool::Micromamba];
/// The index in `TOOLS` of the first tool that isn't cudapin, which is uv.
const FIRST_PEER: usize = 2;

fn main() {
    support::print_versions(&["uv", "pixi", "micromamba"]);
    let work = support::work_folder();
    let locks = work.path().join("locks");
    let mirror = Mirror::start(&work.path().join("mirror"));
    let [conda, wheels] = ["conda-forge", "wheels"].map(|source| fetch(&locks.join(source), source, &[]));
    mirror.add(&[&conda[..], &wheels].concat(), &support::archives());
    let setup = |url| Setup { folder: work.path().join("run"), url, locks: &locks, conda: &conda, wheels: &wheels };

    println!(
        "| Case | cudapin | cudapin, wheels | uv | pixi | micromamba | cudapin / best peer | wheels / uv |\n|---|---|---|---|---|---|---|---|"
    );
    let mut cold = TOOLS.map(|_| Vec::new());
    let mut panels = Vec::new();
    let unlimited_url = mirror.url(Limit::None);
    let cases = [
        ("cold", "Cold, no rate limit", unlimited_url.clone()),
        ("each", "Cold, 25 MB/s a connection", mirror.url(Limit::PerConnection(25e6))),
        ("all", "Cold, 50 MB/s in all", mirror.url(Limit::Total(50e6))),
    ];
    for (case, title, url) in cases.iter().filter(|case| is_wanted(case.0)) {
        let setup = setup(url);
        let mut samples = TOOLS.map(|_| Vec::new());
        // The tools take turns, so that a change in the machine's load affects them all.
        for (index, tool) in (0..support::runs()).flat_map(|_| TOOLS.into_iter().enumerate()) {
            reset(&setup.folder);
            samples[index].push(measure(&mut setup.prepare(tool, "first")));
        }
        let panel = report(title, samples.each_ref().map(|samples| median(samples)), "s");
        if *case == "cold" {
            let cpu = samples.each_ref().map(|samples| median_of(samples.iter().map(|sample| sample.cpu_seconds)));
            report("Its CPU time", cpu, "s");
        }
        if *case != "all" {
            panels.push(panel);
        }
        cold.iter_mut().zip(samples).for_each(|(all, samples)| all.extend(samples));
    }
    if is_wanted("warm") {
        let results = TOOLS.map(|tool| warm(&setup(&unlimited_url), tool));
        report("Another prefix from the cache", results.map(|result| result.second_prefix_seconds * 1000.0), "ms");
        report("`run -- true`", results.map(|result| result.run_seconds * 1000.0), "ms");
        panels.push(report("Cache plus prefix", results.map(|result| result.disk_mib), "MiB"));
    }
    if !cold[0].is_empty() {
        report("Peak memory, over the cold runs", cold.each_ref().map(|samples| peak(samples)), "MiB");
    }
    let bytes: u64 = conda.iter().map(|package| package["size"].as_u64().unwrap()).sum();
    println!("\nconda-forge's {bytes} bytes take {:.2} s at 50 MB/s.", bytes as f64 / 50e6);
    if ["cold", "each", "warm"].into_iter().all(is_wanted) {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install.svg");
        std::fs::write(&path, chart::svg(&panels)).unwrap();
        println!("The chart is {}.", path.display());
    }
    if is_wanted("tenfold") {
        let (size, sample) = tenfold(&setup(&unlimited_url), &mirror);
        println!("With a cuBLAS archive of {:.0} MiB, cudapin peaks at {:.0} MiB.", size as f64 / MIB, sample.peak_mib);
    }
    if is_wanted("nvcc") {
        with_nvcc(&work.path().join("nvcc"));
    }
}

/// A cold install with the compiler. Only pixi is compared, since no wheel of this release holds nvcc.
fn with_nvcc(work: &Path) {
    let locks = work.join("locks");
    let conda = fetch(&locks.join("conda-forge"), "conda-forge", &["--with", "nvcc"]);
    let mirror = Mirror::start(&work.join("mirror"));
    mirror.add(&conda, &support::archives());
    let url = mirror.url(Limit::None);
    let setup = Setup { folder: work.join("run"), url: &url, locks: &locks, conda: &conda, wheels: &[] };
    let tools = [TOOLS[0], Tool::Pixi];
    let mut samples = tools.map(|_| Vec::new());
    for (index, tool) in (0..support::runs()).flat_map(|_| tools.into_iter().enumerate()) {
        reset(&setup.folder);
        samples[index].push(measure(&mut setup.prepare(tool, "first")));
    }
    let [ours, pixi] = samples.each_ref().map(|samples| median(samples));
    let [our_peak, pixi_peak] = samples.each_ref().map(|samples| peak(samples));
    println!(
        "With nvcc, {} packages: cudapin {ours:.1} s and {our_peak:.0} MiB, pixi {pixi:.1} s and {pixi_peak:.0} MiB. The ratio of the times is {:.2}.",
        conda.len(),
        ours / pixi
    );
}

fn fetch(project: &Path, source: &str, flags: &[&str]) -> Vec<Value> {
    std::fs::create_dir_all(project).unwrap();
    let mut command = Command::new(CUDAPIN);
    command
        .args(["fetch", "--json", "--driver", "570", "--cuda", "12.8.1", "--source", source, "--project"])
        .arg(project);
    let output = command.args(flags).arg("--to").arg(support::archives()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["packages"].as_array().unwrap().clone()
}

/// Prints one row of the table, and returns the same figures as a panel for the chart.
fn report(title: &str, values: [f64; TOOLS.len()], unit: &str) -> Panel {
    let best = values[FIRST_PEER..].iter().copied().fold(f64::MAX, f64::min);
    let cells = values.map(|value| format!("{value:.*} {unit}", usize::from(unit != "MiB")));
    let ratios = [values[0] / best, values[1] / values[FIRST_PEER]].map(|ratio| format!("{ratio:.2}"));
    print_row([title.to_owned()].into_iter().chain(cells.clone()).chain(ratios));
    let bars = [("cudapin", 0), ("uv", 2), ("pixi", 3), ("micromamba", 4)];
    Panel {
        title: title.to_owned(),
        bars: bars.map(|(tool, index)| (tool, values[index], cells[index].clone())).into(),
    }
}

#[derive(Clone, Copy)]
struct WarmResult {
    second_prefix_seconds: f64,
    run_seconds: f64,
    /// The cache and the first prefix.
    disk_mib: f64,
}

fn warm(setup: &Setup<'_>, tool: Tool) -> WarmResult {
    reset(&setup.folder);
    measure(&mut setup.prepare(tool, "first"));
    let disk = disk_mib(&setup.folder);
    rustix::fs::sync();
    let second: Vec<Sample> =
        (0..11).map(|number| measure(&mut setup.prepare(tool, &format!("again-{number}")))).collect();
    let run: Vec<Sample> = (0..31).map(|_| measure(&mut setup.run_true(tool, "first"))).collect();
    WarmResult { second_prefix_seconds: median(&second), run_seconds: median(&run), disk_mib: disk }
}

/// Installs a cuBLAS package whose library is the real one, repeated until the archive is ten times the size.
/// Returns the archive's size and the measurement.
fn tenfold(setup: &Setup<'_>, mirror: &Mirror) -> (u64, Sample) {
    let tool = TOOLS[0];
    reset(&setup.folder);
    measure(&mut setup.prepare(tool, "real"));
    let library = setup.folder.join("real/.cuda/lib/libcublasLt.so");
    let cublas = &setup.conda[1];
    // It keeps its package's name, or the lock would count as lacking cuBLAS.
    let name = "libcublas-0-tenfold.conda";
    let path = mirror.root.join("conda-forge/linux-64").join(name);
    let mut zip = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
    let options =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored).large_file(true);
    zip.start_file("pkg-tenfold.tar.zst", options).unwrap();
    let mut encoder = zstd::Encoder::new(&mut zip, 1).unwrap();
    // Use conda-forge's zstd window size, since that decides how much memory decoding takes.
    encoder.window_log(23).unwrap();
    let mut tar = tar::Builder::new(encoder);
    let mut header = tar::Header::new_gnu();
    header.set_size(library.metadata().unwrap().len() * 10);
    let repeated = (0..10).fold(Box::new(std::io::empty()) as Box<dyn Read>, |all, _| {
        Box::new(all.chain(std::fs::File::open(&library).unwrap()))
    });
    tar.append_data(&mut header, "lib/libcublas.so.12", repeated).unwrap();
    tar.into_inner().unwrap().finish().unwrap().flush().unwrap();
    zip.finish().unwrap();

    let mut hasher = sha2::Sha256::new();
    let mut file = std::fs::File::open(&path).unwrap();
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = file.read(&mut buffer).unwrap() {
        hasher.update(&buffer[..length]);
    }
    let size = path.metadata().unwrap().len();
    reset(&setup.folder);
    let mut command = setup.prepare(tool, "tenfold");
    let lock = setup.folder.join("tenfold/cudapin.lock");
    let text = std::fs::read_to_string(&lock).unwrap().replace(cublas["file"].as_str().unwrap(), name);
    let text = text.replace(cublas["sha256"].as_str().unwrap(), &hex::encode(hasher.finalize()));
    std::fs::write(lock, text.replace(&cublas["size"].to_string(), &size.to_string())).unwrap();
    (size, measure(&mut command))
}
