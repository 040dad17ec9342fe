use crate::support::World;

#[test]
fn each_release_has_a_size_and_a_reason() {
    let ran = World::bare().run("list --driver 550 --gpu h100 --arch x86_64");
    let row =
        |release: &str| ran.ok().stdout.lines().find(|line| line.contains(&format!(" {release} "))).unwrap().to_owned();
    assert!(
        row("12.4.1").starts_with('*') && row("12.4.1").contains("248 MiB") && row("12.4.1").ends_with("fits"),
        "{}",
        row("12.4.1")
    );
    assert!(row("12.8.1").contains("minor compatibility only"));
    assert!(row("13.0.2").contains("needs driver 580 or later"));
    assert!(row("11.7.1").contains("doesn't support H100"));
}

#[test]
fn it_needs_no_target_and_writes_nothing() {
    let world = World::bare();
    let listed = world.run("list --json").ok().says("No driver is known").json();
    assert_eq!(listed["releases"].as_array().unwrap().last().unwrap()["cuda"], "11.4.2");
    assert!(crate::support::files_under(&world.path("")).is_empty());
}
