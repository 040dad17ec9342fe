//! A user who does what a hint says, word for word. Every step comes from the text that cudapin printed.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::Value;

use crate::support::{BINARY, Ran, Run, World};

const CONFIG: &str = "cudapin.yaml";
const LOCK: &str = "cudapin.lock";
/// Files with the names that a careless hint might write to.
const OWN_FILES: [&str; 3] = ["here.yaml", "node.yaml", "node-1.yaml"];
const OWN_COMMENT: &str = "# Ask before changing this file.";

/// Where the user keeps their settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    Flags,
    ConfigFile,
}

pub struct User {
    pub world: World,
    pub habit: Habit,
    /// Added to the command that has the problem.
    flags: BTreeMap<String, String>,
    /// Shell lines that change the environment, for every later command.
    profile: String,
    starts_with_run: bool,
}

impl User {
    /// On a GPU node with driver 550 and an A100, with nothing locked.
    pub fn new(habit: Habit) -> Self {
        let mut world = World::with_extras();
        world.add_driver();
        world.gcc("g++", "12.2.0");
        std::os::unix::fs::symlink(BINARY, world.outside("bin/cudapin")).unwrap();
        OWN_FILES.iter().for_each(|name| world.write(name, "mine"));
        if habit == Habit::ConfigFile {
            world.write(CONFIG, format!("{OWN_COMMENT}\n"));
        }
        Self { world, habit, flags: BTreeMap::new(), profile: String::new(), starts_with_run: false }
    }

    /// Installs things that a hint could lose: a component, a preset, and a target that isn't this machine.
    pub fn install(&mut self, driver: &str) -> &mut Self {
        self.ask("with", "cudnn").ask("for", "cudarc");
        let targets = ["a100", "h100"].map(|gpu| format!("{{driver: {driver}, gpus: [{gpu}]}}")).join(", ");
        match self.habit {
            Habit::ConfigFile => self.set_line(&format!("targets: [{targets}]")),
            Habit::Flags => {
                self.world.write("../cluster.yaml", format!("targets: [{targets}]"));
                self.flags.insert("target".to_owned(), "../cluster.yaml".to_owned());
            }
        }
        self.run_once("cudapin install --no-test")
    }

    /// Changes a setting in the way that this user does.
    pub fn ask(&mut self, key: &str, value: &str) -> &mut Self {
        match self.habit {
            Habit::Flags => drop(self.flags.insert(key.to_owned(), value.to_owned())),
            Habit::ConfigFile => self.set_setting(key, value),
        }
        self
    }

    /// Runs a command that must succeed, and forgets the flags that were asked for.
    pub fn run_once(&mut self, command: &str) -> &mut Self {
        self.attempt(command).ok();
        self.flags.clear();
        self
    }

    /// Runs `command`, which must print `symptom`, and follows the advice that comes next, from the word `lead` on.
    /// Then checks that the problem is gone, that it stays gone, and that nothing was lost.
    pub fn follows(&mut self, command: &str, symptom: &str, lead: &str) {
        let belongings = self.belongings();
        let output = self.attempt(command).prints(symptom).stdout.clone();
        let after_symptom = output.split_once(symptom).unwrap().1;
        let hint = &after_symptom[after_symptom.find(lead).unwrap_or_else(|| panic!("no {lead:?} in {output}"))..];
        // Of several alternatives, take the first.
        self.take_steps(hint.lines().next().unwrap().split(", or ").next().unwrap());

        let retried = self.attempt(command);
        retried.ok().never(symptom);
        if output.contains("make it in that file") || retried.stdout.contains("To keep them, put them there") {
            std::mem::take(&mut self.flags).iter().for_each(|(key, value)| self.set_setting(key, value));
        }
        // A fix that the next install undoes is no fix.
        if self.world.path(LOCK).exists() {
            let lock = self.world.read(LOCK);
            self.shell("cudapin install --no-test").ok();
            assert_eq!(self.world.read(LOCK), lock, "{:?}: a plain install changed the lock", self.habit);
        }
        let lost: Vec<_> = belongings.difference(&self.belongings()).cloned().collect();
        assert!(lost.is_empty(), "{:?}: following `{hint}` lost {lost:?}", self.habit);
    }

    /// A step is an edit of `cudapin.yaml`, a command in backquotes, or flags for the command that had the problem.
    fn take_steps(&mut self, hint: &str) {
        let step = Regex::new(concat!(
            r"add `(?<item>[^`]+)` to `(?<list>\w+)` in cudapin.yaml",
            r"|`(?<line>\w+: [^`]+)`",
            r"|`(?<command>(?:cudapin|eval|export) [^`]+)`(?<same_flags>, with the same flags)?",
            r"|(?::|with|pass|use)(?<flags>(?: --[a-z-]+ (?:'[^']+'|[\w.,-]*\w))+)",
        ))
        .unwrap();
        assert!(step.is_match(hint), "nothing to do in `{hint}`");
        for found in step.captures_iter(hint) {
            let part = |name| found.name(name).map(|part| part.as_str());
            if let Some((item, list)) = part("item").zip(part("list")) {
                let config = self.world.read(CONFIG);
                self.world.write(CONFIG, config.replace(&format!("{list}: ["), &format!("{list}: [{item}, ")));
            } else if let Some(line) = part("line") {
                self.set_line(line);
            } else if let Some(flags) = part("flags") {
                for flag in flags.split(" --").skip(1) {
                    let (key, word) = flag.split_once(' ').unwrap();
                    // After a switch, the sentence goes on: "pass --no-gpu for ...".
                    let value = if word == "for" { "" } else { word };
                    self.flags.insert(key.to_owned(), value.trim_matches('\'').to_owned());
                }
            } else {
                match part("command").unwrap() {
                    "cudapin run" => self.starts_with_run = true,
                    command if part("same_flags").is_some() => drop(self.attempt(command).ok()),
                    command if command.starts_with("cudapin") => drop(self.shell(command).ok()),
                    command => self.profile += &format!("{command}\n"),
                }
            }
        }
    }

    fn attempt(&self, command: &str) -> Ran {
        let launcher = if self.starts_with_run { "cudapin run -- " } else { "" };
        let flag = |(key, value): (&String, &String)| match value.as_str() {
            "" => format!(" --{key}"),
            value => format!(" --{key} '{value}'"),
        };
        self.shell(&format!("{launcher}{command}{}", self.flags.iter().map(flag).collect::<String>()))
    }

    /// stderr is merged into stdout, as on a terminal.
    fn shell(&self, line: &str) -> Ran {
        self.world.program("/bin/sh").arg("-c").arg(format!("exec 2>&1\n{}{line}", self.profile)).ran()
    }

    fn set_setting(&self, key: &str, value: &str) {
        let is_list = ["with", "without", "for", "source"].contains(&key);
        self.set_line(&if is_list { format!("{key}: [{value}]") } else { format!("{key}: '{value}'") });
    }

    /// Replaces the line of `cudapin.yaml` that has the same key, or adds one.
    fn set_line(&self, line: &str) {
        let (config, key) = (self.world.read(CONFIG), line.split_inclusive(':').next().unwrap());
        let lines = config.lines().filter(|old| !old.starts_with(key)).chain([line]);
        self.world.write(CONFIG, lines.map(|line| format!("{line}\n")).collect::<String>());
    }

    /// The user's files, and the components, consumers and machines in their lock.
    fn belongings(&self) -> BTreeSet<String> {
        let read = |name: &str| std::fs::read_to_string(self.world.path(name)).unwrap_or_default();
        let mut found: BTreeSet<_> = OWN_FILES.iter().map(|name| format!("{name} holding {}", read(name))).collect();
        found.extend(read(CONFIG).lines().filter(|line| *line == OWN_COMMENT).map(str::to_owned));
        let lock: Value = yaml_serde::from_str(&read(LOCK)).unwrap();
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        found.extend(items(&lock["request"]["with"]).iter().map(|component| format!("with {component}")));
        found.extend(items(&lock["request"]["for"]).iter().map(|consumer| format!("for {}", consumer["name"])));
        found.extend(items(&lock["targets"]).iter().map(|target| format!("target with {}", target["gpus"])));
        found
    }
}

#[test]
fn the_user_notices_what_a_hint_would_lose() {
    let mut user = User::new(Habit::Flags);
    let before = user.install("550").belongings();
    user.run_once("cudapin probe -o here.yaml && cudapin lock --target here.yaml --with headers --for none");
    let lost: Vec<_> = before.difference(&user.belongings()).cloned().collect();
    let lost = lost.join("\n");
    assert!(["here.yaml", "cudnn", "cudarc", "H100"].iter().all(|name| lost.contains(name)), "{lost}");
}
