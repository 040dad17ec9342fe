use serde_json::{Value, json};

use crate::support::packages::{self, NVIDIA_PLATFORM, SUBDIR, file};
use crate::support::server::Reply;
use crate::support::{World, sha256};

/// Serves each source's own metadata for the doubles of CUDA 12.4.1, as the release 13.99.0 that no binary knows.
fn with_metadata() -> World {
    with_metadata_and(&json!({}))
}

/// With more records in conda-forge's `noarch`.
fn with_metadata_and(more_records: &Value) -> World {
    let mut world = World::new();
    world.unset("CUDAPIN_CATALOG");
    let of = |source: &'static str| {
        packages::all().into_iter().filter(move |archive| archive.source == source && archive.cuda == "12.4.1")
    };

    let mut manifest = json!({"release_date": "2030-01-01"});
    for archive in of("nvidia") {
        let entry = json!({"relative_path": format!("{}/{}", archive.folder, archive.file), "sha256": sha256(&archive.bytes), "size": archive.bytes.len().to_string()});
        manifest[archive.folder.split('/').next().unwrap()] =
            json!({"version": archive.version, NVIDIA_PLATFORM: entry});
    }
    world.server.put("/nvidia/redistrib_13.99.0.json", manifest.to_string());
    world.server.put(
        "/nvidia/",
        "<a href='..'>..</a> <a href='redistrib_13.99.0.json'>x</a> <a href='redistrib_11.0.3.json'>x</a>",
    );

    let pins: Vec<_> = of("wheels")
        .map(|archive| format!("Requires-Dist: {}=={}.*; extra == 'x'\n", archive.folder, archive.version))
        .collect();
    let metapackage = packages::zip(&[file("cuda_toolkit-13.99.0.0.dist-info/METADATA", pins.concat())], true);
    let listed = json!({"filename": "cuda_toolkit-13.99.0.0-py3-none-any.whl", "url": "../meta.whl", "hashes": {"sha256": sha256(&metapackage)}});
    let yanked =
        json!({"filename": "cuda_toolkit-13.99.1-py3-none-any.whl", "url": "../absent.whl", "yanked": "broken"});
    world.server.put("/wheels/cuda-toolkit/", json!({"files": [listed, yanked]}).to_string());
    world.server.put("/wheels/meta.whl", metapackage);

    let (mut native, mut noarch) = (json!({"other-1-0.conda": {"name": "other"}}), more_records.clone());
    let mut pins = Vec::new();
    for archive in of("conda-forge") {
        let name = archive.file.rsplitn(3, '-').last().unwrap();
        let records = if archive.folder == "noarch" { &mut noarch } else { &mut native };
        let record = |build: u32| json!({"name": name, "version": archive.version, "build_number": build, "size": archive.bytes.len(), "sha256": sha256(&archive.bytes), "depends": ["__glibc >=2.28,<3"]});
        records[&archive.file] = record(1);
        records[archive.file.replace("h0_1", "hz_0")] = record(0);
        pins.push(format!("{} {}.*", name.split('_').next().unwrap(), archive.version));
    }
    native["cuda-libraries-13.99.0-0.conda"] = json!({"name": "cuda-libraries", "version": "13.99.0", "depends": pins});
    let packed = zstd::encode_all(json!({"packages.conda": native}).to_string().as_bytes(), 1).unwrap();
    world.server.put(&format!("/conda-forge/{SUBDIR}/repodata.json.zst"), packed);
    world.server.put("/conda-forge/noarch/repodata.json", json!({"packages.conda": noarch}).to_string());
    world
}

#[test]
fn an_older_patch_of_an_add_on_comes_with_the_update_that_the_hint_names() {
    let world = with_metadata();
    let wheel = |version: &str| {
        let name = format!("nvidia_nccl_cu12-{version}-py3-none-manylinux2014_{}.whl", packages::ARCH);
        json!({"filename": name, "url": name, "size": 1, "hashes": {"sha256": sha256(version)}})
    };
    world.server.put("/wheels/nvidia-nccl-cu12/", json!({"files": [wheel("2.27.3"), wheel("2.27.7")]}).to_string());
    let lock = "lock --driver 550 --with nccl=2.27.3";
    world.run("catalog update").ok();
    world.run(lock).exits(1).says("For 2.27.7, ask for nccl=2.27\n").says("`cudapin catalog update --all-patches`");
    world.run("catalog update --all-patches").ok();
    world.run(lock).ok().prints("nccl 2.27.3");
    // The lock is enough for someone whose catalog lacks that patch.
    world.run("catalog update").ok();
    for flags in ["--without nvrtc", "--upgrade"] {
        world.run(&format!("lock {flags}")).ok().prints("nccl 2.27.3");
    }
}

#[test]
fn each_source_alone_gives_a_new_release_with_no_new_binary() {
    for source in packages::SOURCES {
        let world = with_metadata();
        let install = format!("install --no-test --cuda 13.99 --source {source}");
        world.run(&install).exits(1).says("catalog update");
        world.run(&format!("catalog update --source {source}")).ok().prints("new: 13.99.0\n");
        world.run(&install).ok().says("newer than this cudapin's GPU table").never("error:");
        world.run("verify").ok().prints("CUDA 13.99.0");
        world.run("lock --driver 11.7 --cuda 11 --source conda-forge,wheels,nvidia").ok().prints("CUDA 11.7.1");
    }
}

#[test]
fn a_site_can_keep_a_catalog_of_only_what_it_mirrors() {
    let world = with_metadata();
    world.run("catalog update --source conda-forge --only -o site.json").ok();
    world
        .run("list --catalog site.json --glibc 2.17")
        .ok()
        .prints("13.99.0")
        .prints("needs glibc 2.28")
        .never("11.7.1");
    world.run("catalog update --catalog site.json").exits(2).says("-o FILE");
}

#[test]
fn a_source_that_is_down_keeps_what_was_known() {
    let world = with_metadata();
    world
        .server
        .behave(|request| if request.path.starts_with("/conda-forge") { Reply::Normal } else { Reply::status(403) });
    world.run("catalog update").ok().says("nvidia wasn't read").says("wheels wasn't read");
    world.run("lock --driver 11.5").ok().prints("from nvidia");
    let before = world.read("../cache/v1/catalog.json");
    world.run("catalog update --offline").exits(1).says("no source could be read");
    assert_eq!(world.read("../cache/v1/catalog.json"), before);
}

#[test]
fn one_malformed_record_costs_only_itself() {
    let world = with_metadata_and(&json!({
        "libcufft-11.0.0-0.conda": {"name": "libcufft", "version": "11.0.0", "depends": null},
        "libcufft-11.0.1-0.conda": [],
    }));
    let ran = world.run("catalog update --source conda-forge --only -o site.json");
    ran.ok()
        .prints("new: 13.99.0")
        .says("libcufft-11.0.0-0.conda is left out")
        .says("libcufft-11.0.1-0.conda is left out");

    world.server.put("/nvidia/", "<a href='redistrib_13.99.0.json'>x</a> <a href='redistrib_13.98.0.json'>x</a>");
    world.server.put("/nvidia/redistrib_13.98.0.json", "{");
    world.run("catalog update --source nvidia -o site.json").ok().prints("new: 13.99.0").says("13.98.0.json isn't");

    let files = json!([
        {"filename": "cuda_toolkit-13.98.0-py3-none-any.whl", "url": "../absent.whl"},
        {"filename": "cuda_toolkit-13.98.1-py3-none-any.whl", "url": "ftp://127.0.0.1/x.whl"},
        {"filename": 1},
        {"filename": "cuda_toolkit-13.99.0-py3-none-any.whl", "url": "../meta.whl"},
    ]);
    world.server.put("/wheels/cuda-toolkit/", json!({"files": files}).to_string());
    world.run("catalog update --source wheels -o site.json").ok().prints("new: 13.99.0").says("absent.whl isn't");
}

#[test]
fn the_users_extra_index_is_read_as_a_last_resort_and_a_projects_never() {
    let mut world = with_metadata();
    let (url, update) = (world.server.url(""), "catalog update --source wheels");
    world.unset("CUDAPIN_WHEEL_INDEX").set("HTTPS_PROXY", &url).set("UV_DEFAULT_INDEX", format!("{url}/absent"));
    world.write("uv.toml", format!("[[index]]\nurl = '{url}/wheels'\n"));
    world.run(update).exits(1).says("no source could be read");
    world.run_with("UV_INDEX", format!("{url}/wheels"), update).ok().prints("new: 13.99.0");
    // It may hold only part of the source, so what it lacks stays in the catalog.
    world.run("lock --driver 11.7 --source wheels").ok().prints("CUDA 11.7.1");
}

#[test]
fn a_bad_catalog_is_refused() {
    let world = World::new();
    let good = world.read("../catalog.json");
    for (text, said) in [
        ("{\"version\": 2}".to_owned(), "newer than this cudapin"),
        ("[".to_owned(), "isn't a valid catalog"),
        (good.replacen("\"version\":\"12.4.127\"", "\"version\":\"12.5.1\"", 1), "two versions"),
    ] {
        world.write("../catalog.json", text);
        world.run("lock --driver 550").exits(2).says(said);
    }
}

#[test]
fn cuda_12_on_aarch64_needs_glibc_2_27_though_its_wheels_are_tagged_2_17() {
    let lock = |glibc| World::bare().run(&format!("lock --driver 550 --cuda 12.4 --arch aarch64 --glibc {glibc}"));
    lock("2.26").exits(1).says("glibc 2.27");
    lock("2.27").ok().prints("CUDA 12.4.1");
}
