//! The manual and the schema say what the program does.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use crate::support::{BINARY, Run, World, files_under};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn read(name: &str) -> String {
    std::fs::read_to_string(root().join(name)).unwrap()
}

fn texts(folder: &str, ending: &str) -> Vec<(PathBuf, String)> {
    let names = files_under(&root().join(folder)).into_iter().filter(|name| name.ends_with(ending));
    names.map(|name| (root().join(folder).join(&name), read(&format!("{folder}/{name}")))).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let at_the_top = ["README.md", "CHANGELOG.md"].map(|name| (root().join(name), read(name)));
    [at_the_top.to_vec(), texts("docs", ".md")].concat()
}

fn all(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn source() -> String {
    texts("src", ".rs").into_iter().map(|(_, text)| text).collect()
}

/// Each command, with those under it.
fn commands(world: &World, above: &str) -> Vec<String> {
    let help = world.run(&format!("{above} --help")).ok().stdout.clone();
    let listed = help.split_once("Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
    let names = all(r"(?m)^  ([a-z]+)", listed)
        .into_iter()
        .filter(|name| name != "help")
        .map(|name| format!("{above} {name}").trim().to_owned());
    names.flat_map(|name| [commands(world, &name), vec![name]].concat()).collect()
}

/// The code in a page: each line of an indented or fenced block, and each span in backquotes.
fn code_in(page: &str) -> Vec<String> {
    let mut code = Vec::new();
    for (index, part) in page.replace("\\\n", " ").split("```").enumerate() {
        let is_fenced = index % 2 == 1;
        if is_fenced {
            code.extend(part.lines().map(str::to_owned));
        } else {
            code.extend(all(r"(?m)^    (.*)", part));
            // Double backquotes enclose code that holds a backquote. A table's cell has to escape its pipes.
            let spans = all(r"(``.+?``|`[^`]+`)", part);
            code.extend(spans.iter().map(|span| span.replace('\n', " ").replace(r"\|", "|")));
        }
    }
    code
}

/// The arguments of each call of cudapin in a piece of code, up to where the shell takes over.
fn command_lines(code: &str) -> Vec<String> {
    // `{name}` is filled in by Rust or by Jupyter.
    let code = Regex::new(r"\{[^}]*\}").unwrap().replace_all(code, "VALUE");
    let arguments = Regex::new(r#"^[a-z-](?:"[^"]*"|'[^']*'|[^#|>&;)`])*"#).unwrap();
    let calls = Regex::new(r"(?:^|[ (!`])cudapin ").unwrap();
    let lines = calls.find_iter(&code).filter_map(|call| arguments.find(&code[call.end()..]));
    lines.map(|line| line.as_str().trim().to_owned()).collect()
}

/// Splits a line as a shell would, and gives each placeholder a value. Placeholders are in capitals.
fn arguments(line: &str) -> Vec<String> {
    // Sentences use these to name a flag or a way to start a command, and leave out what follows.
    let completed = match line {
        "install --with" => "install --with nvcc",
        "probe -o" => "probe -o FILE",
        "run --" => "run -- COMMAND",
        whole => whole,
    };
    let mut words = shlex::split(completed).unwrap_or_else(|| panic!("a shell can't parse `cudapin {line}`"));
    let placeholder = Regex::new("^[A-Z]+$").unwrap();
    for index in 1..words.len() {
        if placeholder.is_match(&words[index]) {
            let value = match &*words[index - 1] {
                "--glibc" => "2.28",
                "pick" => "torch",
                _ => "12",
            };
            words[index] = value.to_owned();
        }
    }
    words
}

/// Has cudapin parse the arguments and do nothing else: it's started in a deleted folder, which is the first thing
/// that it checks after parsing. Adding `--help` would skip the checks for conflicting and missing arguments.
fn parse_only(world: &World, arguments: &[String]) -> Result<(), String> {
    let script = r#"/bin/mkdir gone && cd gone && /bin/rmdir ../gone && exec "$0" "$@""#;
    let ran = world.program("/bin/sh").args(["-c", script, BINARY]).args(arguments).ran();
    if ran.stderr.contains("can't find the working folder") { Ok(()) } else { Err(ran.stderr) }
}

#[test]
fn every_command_line_in_the_manual_and_in_messages_is_accepted() {
    let world = World::bare();
    // This comes first, so that the manual's commands are never really run.
    assert_eq!(parse_only(&world, &arguments("cache dir")), Ok(()), "a deleted folder no longer stops cudapin");

    let in_manual: BTreeSet<_> =
        pages().iter().flat_map(|(_, page)| code_in(page)).flat_map(|code| command_lines(&code)).collect();
    let in_messages: BTreeSet<_> =
        all(r"`(cudapin [^`]*)`", &source()).iter().flat_map(|code| command_lines(code)).collect();
    assert!(in_manual.len() > 50 && in_messages.len() > 20, "{in_manual:#?}\n{in_messages:#?}");

    // A command's bare name, as in "`cudapin rpath` edits the file", needs none of its required arguments.
    let names = commands(&world, "");
    let lines = in_manual.union(&in_messages).filter(|line| !names.contains(line));
    let refused: Vec<_> = lines
        .filter_map(|line| parse_only(&world, &arguments(line)).err().map(|error| format!("cudapin {line}\n{error}")))
        .collect();
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}

#[test]
fn the_reference_has_every_command_flag_and_variable_and_no_other() {
    let (world, reference) = (World::bare(), read("docs/commands.md"));
    let mut flags = BTreeSet::new();
    for command in commands(&world, "") {
        assert!(reference.contains(&format!("`{command}")), "{command}");
        flags.extend(all(r"(?m)^ +(?:-\w, )?(--[a-z-]+)", &world.run(&format!("{command} --help")).stdout));
    }
    assert_eq!(all(r"(--[a-z][a-z-]+)", &reference), flags);
    assert_eq!(all(r"(CUDAPIN_[A-Z_]+)", &reference), all(r#""(CUDAPIN_[A-Z_]+)""#, &source()));
}

#[test]
fn the_troubleshooting_page_has_doctors_codes_and_each_has_a_test() {
    let doctor: String = [texts("src/doctor", ".rs"), texts("src/workflow", "doctor.rs")]
        .concat()
        .into_iter()
        .map(|(_, text)| text)
        .collect();
    let codes = all(r#"(?:Finding::(?:error|warning)|obstacles\s*\.push\()\(\s*"([a-z-]+)""#, &doctor);
    let page = read("docs/troubleshooting.md");
    let first_cells =
        page.split("## By doctor's code").nth(1).unwrap().lines().filter_map(|line| line.split('|').nth(1));
    assert_eq!(all("`([a-z-]+)`", &first_cells.collect::<String>()), codes);
    let planted = all(
        r"(?:error|warning):([a-z-]+)",
        &["doctor", "doctor_images", "doctor_python", "forward", "each_gpu", "site_toolkits"]
            .map(|file| read(&format!("tests/cli/{file}.rs")))
            .concat(),
    );
    assert_eq!(planted, codes);
}

#[test]
fn every_link_leads_somewhere() {
    let mut checked = 0;
    for (path, page) in pages() {
        for link in all(r"\]\(([^)]+)\)", &page) {
            checked += 1;
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target =
                std::fs::read_to_string(if file.is_empty() { path.clone() } else { path.with_file_name(file) })
                    .expect(&link);
            let slug = |heading: String| {
                heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            assert!(
                anchor.is_empty() || all(r"(?m)^#+ (.*)", &target).into_iter().map(slug).any(|slug| slug == anchor),
                "{link} in {}",
                path.display()
            );
        }
    }
    assert!(checked > 15, "only {checked} links were found");
}

#[test]
fn the_table_of_choices_is_what_lock_gives() {
    let page = read("docs/choosing.md");
    let rows: Vec<_> = Regex::new(r"(?m)^\| `(--[^`]+)`[^|]*\| ([0-9.]+)").unwrap().captures_iter(&page).collect();
    assert!(rows.len() >= 5);
    for row in rows {
        World::bare().run(&format!("lock --arch x86_64 {}", &row[1])).ok().prints(&format!("CUDA {}:", &row[2]));
    }
}

pub fn example_yaml() -> String {
    read("docs/formats.md").split("```yaml\n").nth(1).unwrap().split("```").next().unwrap().to_owned()
}

#[test]
fn the_example_file_locks() {
    let world = World::bare();
    world.write("cudapin.yaml", example_yaml());
    world.write("targets/h100.yaml", "{driver: 550, gpus: [h100], arch: x86_64}");
    world.linked_to("vendor/app", &["libcudart.so.12"], &[]);
    world.run("lock").ok().prints("CUDA 12.2.2").prints("nvcc");
}

#[test]
fn the_schema_has_the_programs_own_keys_and_names() {
    let (world, schema) = (World::bare(), serde_json::from_str::<Value>(&read("schema/cudapin.schema.json")).unwrap());
    for (yaml, place) in [
        ("zzz: 1", "/properties"),
        ("image: {zzz: 1}", "/properties/image/properties"),
        ("environments: {a: {zzz: 1}}", "/definitions/environment/properties"),
        ("targets: [{zzz: 1}]", "/definitions/target/properties"),
        ("targets: [{gpus: [{zzz: 1}]}]", "/definitions/gpu/properties"),
        ("targets: [{status: zzz}]", "/definitions/target/properties/status/enum"),
        ("with: zzz", "/definitions/component/enum"),
        ("source: zzz", "/definitions/source/enum"),
        ("prefer: zzz", "/properties/prefer/enum"),
        ("compat: zzz", "/properties/compat/enum"),
        ("for: zzz", "/definitions/consumer/examples"),
    ] {
        world.write("cudapin.yaml", yaml);
        let listed =
            all(r"(?:one of:|presets are) ([^)\n]+[a-z])", &world.run("lock").exits(2).stderr).pop_first().unwrap();
        let in_schema: BTreeSet<&str> = match schema.pointer(place).unwrap() {
            Value::Object(keys) => keys.keys().map(String::as_str).collect(),
            names => names.as_array().unwrap().iter().filter_map(Value::as_str).collect(),
        };
        assert_eq!(listed.split(", ").collect::<BTreeSet<_>>(), in_schema, "{place}");
    }
}

#[test]
fn the_schema_gives_a_version_to_the_same_components() {
    let schema = serde_json::from_str::<Value>(&read("schema/cudapin.schema.json")).unwrap();
    let pattern = schema["definitions"]["versioned"]["pattern"].as_str().unwrap();
    let listed = all(r"These take one: (.*)", &World::bare().run("add cublas=12").stderr).pop_first().unwrap();
    assert_eq!(all(r"([a-z]{2,})", pattern), all(r"([a-z]+)", &listed));
    for example in schema["definitions"]["versioned"]["examples"].as_array().unwrap() {
        assert!(Regex::new(pattern).unwrap().is_match(example.as_str().unwrap()), "{example}");
    }
}

#[test]
fn completions_and_man_pages_have_every_command() {
    let world = World::bare();
    let commands = commands(&world, "");
    // Each pattern finds the words that the shell offers as commands. The names also occur in help texts.
    for (shell, pattern) in
        [("bash", r"(?m)^ +cudapin\w*,([a-z]+)\)"), ("zsh", r"(?m)^'([a-z]+):"), ("fish", r#"-f -a "([a-z]+)""#)]
    {
        let ran = world.run(&format!("completions {shell}"));
        ran.ok().prints("require-gpu").prints("cusolver").prints("renviron").never("__manual");
        let offered = all(pattern, &ran.stdout);
        for name in commands.iter().flat_map(|command| command.split(' ')) {
            assert!(offered.contains(name), "{shell} doesn't complete {name}");
        }
    }
    world.run("__manual man").ok();
    let pages = commands.iter().map(|command| format!("cudapin-{}.1", command.replace(' ', "-")));
    assert_eq!(
        files_under(&world.path("man")).into_iter().collect::<BTreeSet<_>>(),
        pages.chain(["cudapin.1".to_owned()]).collect()
    );
}

#[test]
fn the_headline_figures_and_the_chart_are_the_benchmarks() {
    let (measured, pattern) = (read("docs/performance.md"), r"([0-9.]+ (?:s|ms|MiB))\b");
    let readme = read("README.md");
    let headlines = readme.split("## Figures").nth(1).unwrap().split("\n## ").next().unwrap();
    for text in [headlines, &read("docs/install.svg")] {
        let figures = all(pattern, text);
        assert!(figures.len() > 3 && figures.is_subset(&all(pattern, &measured)), "{figures:?}");
    }
}

#[test]
fn each_module_uses_only_those_below_it() {
    let page = read("docs/architecture.md");
    let table = page.split("## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let order: Vec<_> = table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    for (path, text) in
        texts("src", ".rs").iter().filter(|(path, _)| !path.ends_with("main.rs") && !path.ends_with("lib.rs"))
    {
        let module = path.strip_prefix(root().join("src")).unwrap().iter().next().unwrap().to_str().unwrap();
        let place = order.iter().position(|name| *name == module.trim_end_matches(".rs")).expect(module);
        let named = all(r"crate::(\w+|\{[^}]*\})", text).into_iter().flat_map(|group| all(r"(\w+)", &group));
        let above: Vec<_> = named.filter(|name| order[..place].contains(&&**name)).collect();
        assert!(above.is_empty(), "{} uses {above:?}", path.display());
    }
}

#[test]
fn only_the_command_line_layer_knows_clap_or_the_terminal() {
    let below = texts("src", ".rs").into_iter().filter(|(path, _)| !path.starts_with(root().join("src/cli")));
    let pattern = r"\b(clap\w*::|indicatif|console::(?:style|Term)|e?print(?:ln)?!|io::std(?:out|err))";
    let found: Vec<_> =
        below.flat_map(|(path, text)| all(pattern, &text).into_iter().map(move |name| (path.clone(), name))).collect();
    // A child process's stdout is a pipe to its parent.
    assert_eq!(found, [(root().join("src/util/child.rs"), "println!".to_owned())]);
}

#[test]
fn the_reference_has_every_kind_of_error() {
    let variants =
        read("src/error.rs").split("pub enum ErrorKind {").nth(1).unwrap().split('}').next().unwrap().to_owned();
    let kebab_case = |name: String| Regex::new(r"\B([A-Z])").unwrap().replace_all(&name, "-$1").to_lowercase();
    let kinds: BTreeSet<_> = all(r"(?m)^    (\w+),", &variants).into_iter().map(kebab_case).collect();
    assert_eq!(all(r"(?m)^\| `([a-z-]+)` \|", read("docs/commands.md").split("## Errors").nth(1).unwrap()), kinds);
    assert!(kinds.contains("lock-outdated"));
}
