//! The real pip, uv, conda and pixi, each beside cudapin with the same settings, against one loopback mirror that has a
//! private CA and is behind a proxy.

use std::process::Command;

use serde_json::json;

use crate::real::{Daemon, free_port, nginx};
use crate::real_builds::programs;
use crate::support::packages::{self, SUBDIR, file};
use crate::support::server::Reply;
use crate::support::{INSTALL, Ran, Run, World, sha256};

const NEW_CERTIFICATE: &str = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2";
const UNVERIFIED: &str = "The certificate of 127.0.0.1 isn't verified";

fn openssl(world: &World, line: &str) {
    Command::new("openssl").args(line.split_whitespace()).current_dir(world.outside("")).ran().ok();
}

/// Serves the world's mirror over TLS, with `NAME.pem` and `NAME.key`.
fn serve_tls(world: &World, name: &str, more: &str) -> (Daemon, u16) {
    let (port, files) = (free_port(), world.outside(name).display().to_string());
    (nginx(world, port, &format!("ssl; ssl_certificate {files}.pem; ssl_certificate_key {files}.key {more}")), port)
}

#[derive(Clone, Copy, Debug)]
enum Client {
    Pip,
    Uv,
    Conda,
    Pixi,
}

/// A mirror that answers only connections from its proxy, which in turn connects to no other port.
struct Site {
    world: World,
    mirror_port: u16,
    proxy_port: u16,
    _daemons: [Daemon; 2],
}

impl Site {
    fn start(nginx_settings: &str) -> Self {
        let mut world = World::new();
        publish_sample_packages(&world);
        openssl(
            &world,
            &format!("{NEW_CERTIFICATE} -subj /CN=site -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"),
        );
        for name in ["mirror", "user"] {
            openssl(
                &world,
                &format!(
                    "{NEW_CERTIFICATE} -subj /CN={name} -keyout {name}.key -out {name}.pem -CA ca.pem -CAkey ca.key \
                     -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
                ),
            );
        }
        world.write("../user-with-key.pem", world.read("../user.pem") + &world.read("../user.key"));
        let (mirror, mirror_port) =
            serve_tls(&world, "mirror", &format!("; allow 127.0.0.2; deny all {nginx_settings}"));
        let proxy_port = free_port();
        let settings = format!(
            "Port {proxy_port}\nListen 127.0.0.1\nBind 127.0.0.2\nConnectPort {mirror_port}\nBasicAuth me s3cret\n"
        );
        world.write("../proxy.conf", settings);
        let proxy =
            Daemon::start(Command::new("tinyproxy").args(["-d", "-c"]).arg(world.outside("proxy.conf")), proxy_port);
        world.unset("CUDAPIN_CONDA_CHANNEL").unset("CUDAPIN_WHEEL_INDEX").unset("LD_PRELOAD");
        Self { world, mirror_port, proxy_port, _daemons: [mirror, proxy] }
    }

    fn fill(&self, text: &str) -> String {
        text.replace("{mirror}", &format!("https://127.0.0.1:{}", self.mirror_port))
            .replace("{port}", &self.mirror_port.to_string())
            .replace("{proxy}", &format!("http://me:s3cret@127.0.0.1:{}", self.proxy_port))
            .replace("{refusing proxy}", &self.world.server.url(""))
            .replace("{here}", self.world.outside("").to_str().unwrap())
            .replace("{conda's default}", &crate::sources::default_channel())
    }

    /// Runs `client` and then cudapin, with only these settings. Each is a variable, or a path from the project and the
    /// file's text.
    fn run_both(&self, client: Client, settings: &[(&str, &str)]) -> (Ran, Ran) {
        let world = &self.world;
        for folder in ["home", "project", "cache"] {
            let _ = std::fs::remove_dir_all(world.outside(folder));
            std::fs::create_dir(world.outside(folder)).unwrap();
        }
        let (mut theirs, source) = self.client_command(client);
        let mut ours = world.command(&format!("{INSTALL} --verbose --source {source}"));
        for (name, value) in settings {
            if name.contains('.') {
                world.write(name, self.fill(value));
            } else {
                theirs.env(name, self.fill(value));
                ours.env(name, self.fill(value));
            }
        }
        (theirs.ran(), ours.ran())
    }

    /// A command that downloads the sample package, and the source that cudapin should use beside it.
    fn client_command(&self, client: Client) -> (Command, &'static str) {
        let (program, line, source) = match client {
            Client::Pip => {
                ("conda-clients/bin/pip", "download --disable-pip-version-check --retries 0 sample", "wheels")
            }
            Client::Uv => ("python/bin/uv", "pip install --target site sample", "wheels"),
            Client::Conda => (
                "conda-clients/bin/conda",
                "create --yes --prefix ./env --solver classic --override-channels --channel conda-forge sample",
                "conda-forge",
            ),
            Client::Pixi => ("conda-clients/bin/pixi", "install", "conda-forge"),
        };
        let mut command = self.world.program(programs(program));
        command.args(line.split(' ')).env("UV_PYTHON", programs("python/bin/python")).env("UV_HTTP_RETRIES", "0");
        command.env("CONDA_PKGS_DIRS", self.world.path("pkgs")).env("CONDA_REMOTE_MAX_RETRIES", "0");
        (command, source)
    }

    /// Returns cudapin's run.
    #[track_caller]
    fn both_reach(&self, client: Client, settings: &[(&str, &str)]) -> Ran {
        let (theirs, ours) = self.run_both(client, settings);
        theirs.ok();
        ours.ok().never("s3cret");
        let requests = self.world.server.take_requests();
        assert!(requests.iter().any(|request| request.path.contains("/sample-1.0-")), "{client:?} downloaded nothing");
        ours
    }

    /// Returns cudapin's run.
    #[track_caller]
    fn neither_reaches(&self, client: Client, settings: &[(&str, &str)]) -> Ran {
        let (theirs, ours) = self.run_both(client, settings);
        assert_ne!(theirs.code, Some(0));
        ours.exits(1).never("s3cret");
        ours
    }
}

/// An empty wheel and an empty conda package that the real clients can install.
fn publish_sample_packages(world: &World) {
    let wheel = packages::zip(
        &[
            file("sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n"),
            file("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            file("sample-1.0.dist-info/RECORD", ""),
        ],
        true,
    );
    world.server.put("/wheels/sample/sample-1.0-py3-none-any.whl", wheel);

    let mut record =
        json!({"name": "sample", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"});
    let package = packages::for_conda("sample-1.0-0", &record, &[]);
    record["sha256"] = sha256(&package).into();
    record["size"] = package.len().into();
    world.server.put("/conda-forge/noarch/sample-1.0-0.conda", package);
    for (subdir, records) in [("noarch", json!({"sample-1.0-0.conda": record})), (SUBDIR, json!({}))] {
        let repodata = json!({"info": {"subdir": subdir}, "packages": {}, "packages.conda": records});
        world.server.put(&format!("/conda-forge/{subdir}/repodata.json"), repodata.to_string());
    }
    // pip and uv refuse a page with no content type.
    world.server.behave(|request| match request.path.as_str() {
        "/wheels/sample/" => {
            let page = "<a href='sample-1.0-py3-none-any.whl'>sample-1.0-py3-none-any.whl</a>";
            Reply::Custom(200, vec![("Content-Type", "text/html".into())], page.into())
        }
        _ => Reply::Normal,
    });
}

/// A tool's own proxy setting must override this, and it keeps a request for a default address on loopback.
const REFUSING_PROXY: (&str, &str) = ("HTTPS_PROXY", "{refusing proxy}");
const PROXY: (&str, &str) = ("HTTPS_PROXY", "{proxy}");
const CA: (&str, &str) = ("SSL_CERT_FILE", "{here}/ca.pem");

#[test]
#[ignore = "needs pip, nginx, tinyproxy and openssl"]
fn where_pip_reaches_the_mirror_so_does_cudapin() {
    let site = Site::start("");
    let conf = |more: &str| format!("[global]\nindex-url = {{mirror}}/wheels\nproxy = {{proxy}}\n{more}\n");
    let file = "../home/.config/pip/pip.conf";
    site.neither_reaches(Client::Pip, &[REFUSING_PROXY, (file, &conf(""))]).says("certificate");
    site.both_reach(Client::Pip, &[REFUSING_PROXY, (file, &conf("cert = {here}/ca.pem"))]).never("warning");
    site.both_reach(Client::Pip, &[REFUSING_PROXY, (file, &conf("trusted-host = a.example\n  127.0.0.1:{port}"))])
        .says(UNVERIFIED)
        .says("pip.conf turns that off");
    site.neither_reaches(Client::Pip, &[REFUSING_PROXY, (file, &conf("trusted-host = a.example 127.0.0.1:1"))]);
    let variables = [("PIP_INDEX_URL", "{mirror}/absent"), ("PIP_EXTRA_INDEX_URL", "{mirror}/wheels")];
    let lower_case_wins = [REFUSING_PROXY, ("https_proxy", "{proxy}"), ("PIP_CERT", "{here}/ca.pem")];
    site.both_reach(Client::Pip, &[&variables[..], &lower_case_wins].concat());
}

#[test]
#[ignore = "needs uv, nginx, tinyproxy and openssl"]
fn where_uv_reaches_the_mirror_so_does_cudapin() {
    let site = Site::start("");
    site.neither_reaches(Client::Uv, &[PROXY, ("UV_DEFAULT_INDEX", "{mirror}/wheels")]).says("certificate");
    let no_default = ("UV_DEFAULT_INDEX", "{mirror}/absent");
    site.both_reach(Client::Uv, &[PROXY, CA, no_default, ("UV_INDEX", "{mirror}/none site={mirror}/wheels")])
        .never("warning");
    let project = "[tool.uv]\nallow-insecure-host = ['127.0.0.1']\n[[tool.uv.index]]\nurl = '{mirror}/wheels'\n";
    site.both_reach(Client::Uv, &[PROXY, no_default, ("pyproject.toml", project)]).says(UNVERIFIED);
    site.both_reach(Client::Uv, &[PROXY, CA, ("uv.toml", "[pip]\nindex-url = '{mirror}/wheels'\n")]);
}

#[test]
#[ignore = "needs conda, nginx, tinyproxy and openssl"]
fn where_conda_reaches_the_mirror_so_does_cudapin() {
    let site = Site::start("");
    let mirror = ("../home/.conda/condarc.d/site.yml", "channel_alias: {mirror}\nproxy_servers:\n  https: {proxy}\n");
    // For repodata, conda prefers HTTPS_PROXY to its own setting. It ranks ALL_PROXY below both.
    let with = |condarc| [("ALL_PROXY", "{refusing proxy}"), mirror, ("../home/.condarc", condarc)];
    site.neither_reaches(Client::Conda, &with("ssl_verify: true")).says("certificate");
    site.both_reach(Client::Conda, &with("ssl_verify: {here}/ca.pem")).never("warning");
    site.both_reach(Client::Conda, &with("ssl_verify: false")).says(UNVERIFIED).says(".condarc turns that off");
    let mut update = site.world.command("catalog update --source conda-forge -o new.json");
    let cudart = packages::find("conda-forge", "cudart");
    let record =
        json!({"name": format!("cuda-cudart_{SUBDIR}"), "version": cudart.version, "size": 1, "sha256": sha256("")});
    site.world
        .server
        .put("/conda-forge/noarch/repodata.json", json!({"packages.conda": {cudart.file: record}}).to_string());
    update.env(REFUSING_PROXY.0, site.fill(REFUSING_PROXY.1)).ran().ok().says("hashes from a server whose certificate");
}

#[test]
#[ignore = "needs pixi, nginx, tinyproxy and openssl"]
fn where_pixi_reaches_the_mirror_so_does_cudapin() {
    let site = Site::start("");
    let manifest = |channel: &str| {
        format!("[workspace]\nchannels = ['{channel}']\nplatforms = ['{SUBDIR}']\n[dependencies]\nsample = '*'\n")
    };
    let mirrors = ("../home/.pixi/config.toml", "[mirrors]\n\"{conda's default}\" = ['{mirror}/conda-forge']\n");
    site.both_reach(Client::Pixi, &[PROXY, CA, mirrors, ("pixi.toml", &manifest("conda-forge"))]).never("warning");

    // A proxy variable would override pixi's own setting, so the alias is what keeps conda's default out of reach.
    let workspace = manifest("{mirror}/conda-forge");
    let with =
        |config| [("CONDA_CHANNEL_ALIAS", "{here}/absent"), ("pixi.toml", &workspace), (".pixi/config.toml", config)];
    site.both_reach(Client::Pixi, &with("tls-no-verify = true\n[proxy-config]\nhttps = '{proxy}'\n")).says(UNVERIFIED);
}

#[test]
#[ignore = "needs pip, uv, conda, nginx, tinyproxy and openssl"]
fn a_mirror_that_wants_a_client_certificate() {
    let site = Site::start("; ssl_verify_client on; ssl_client_certificate ca.pem");
    let (index, both) = ("{mirror}/wheels", "{here}/user-with-key.pem");
    let pip = [PROXY, ("PIP_INDEX_URL", index), ("PIP_CERT", "{here}/ca.pem"), ("PIP_CLIENT_CERT", both)];
    site.neither_reaches(Client::Pip, &pip[..3]);
    site.both_reach(Client::Pip, &pip);
    site.both_reach(Client::Uv, &[PROXY, CA, ("UV_DEFAULT_INDEX", index), ("SSL_CLIENT_CERT", both)]);
    let condarc = "channel_alias: {mirror}\nssl_verify: {here}/ca.pem\n\
                   client_ssl_cert: {here}/user.pem\nclient_ssl_cert_key: {here}/user.key\n";
    site.both_reach(Client::Conda, &[PROXY, ("../home/.condarc", condarc)]);
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_self_signed_certificate_is_accepted_only_when_named_and_valid() {
    let self_signed = |subject: &str| format!("{NEW_CERTIFICATE} -subj {subject} -keyout own.key -out own.pem");
    let expired = "x509 -in own.pem -key own.key -days -1 -out own.pem";
    for (commands, refusal) in [
        (vec![self_signed("/CN=mirror -addext subjectAltName=DNS:localhost")], None),
        (vec![self_signed("/O=site/CN=localhost")], None),
        (vec![self_signed("/CN=localhost -addext subjectAltName=DNS:other.example")], Some("not valid for name")),
        (vec![self_signed("/O=localhost/CN=localhost.example")], Some("not valid for name")),
        (vec![self_signed("/CN=localhost"), expired.to_owned()], Some("xpired")),
    ] {
        let mut world = World::new();
        openssl(&world, &format!("{NEW_CERTIFICATE} -subj /CN=localhost -keyout other.key -out other.pem"));
        commands.iter().for_each(|line| openssl(&world, line));
        let (_nginx, port) = serve_tls(&world, "own", "");
        world.set("CUDAPIN_CONDA_CHANNEL", format!("https://localhost:{port}/conda-forge"));
        world.run_with("SSL_CERT_FILE", world.outside("other.pem"), INSTALL).exits(1).says("certificate");
        let ran = world.run_with("SSL_CERT_FILE", world.outside("own.pem"), INSTALL);
        match refusal {
            None => ran.ok(),
            Some(reason) => ran.exits(1).says(reason),
        };
    }
}
