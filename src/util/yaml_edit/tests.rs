use super::*;

/// Checks an edit with each kind of line break.
#[track_caller]
fn check(before: &str, after: &str, edit: impl Fn(&mut Editor) -> Result<(), Uneditable>) {
    let line_breaks: &[&str] = if before.contains('\n') { &["\n", "\r\n", "\r"] } else { &["\n"] };
    for line_break in line_breaks {
        let mut editor = Editor::new(before.replace('\n', line_break).as_bytes());
        edit(&mut editor).unwrap_or_else(|_| panic!("{before:?} can't be edited"));
        assert_eq!(String::from_utf8(editor.to_bytes()).unwrap(), after.replace('\n', line_break), "{before:?}");
        editor.items("with").unwrap_or_else(|_| panic!("{after:?} doesn't parse"));
    }
}

#[test]
fn a_new_item_is_written_like_its_neighbours() {
    for (before, after) in [
        ("with: []", "with: [z]"),
        ("WITH: [a]  # é\n", "WITH: [a, z]  # é\n"),
        ("# é\nwith: [ a,b ]", "# é\nwith: [ a,b,z ]"),
        ("with: ['a', ]", "with: ['a', 'z', ]"),
        ("with: [\n  a,\n  b  # why, ]\n]\n", "with: [\n  a,\n  b,  # why, ]\n  z\n]\n"),
        ("with: [\n  \"a\",  # why\n ]\n", "with: [\n  \"a\",  # why\n  \"z\",\n ]\n"),
        ("with: [a,\n       b]\n", "with: [a,\n       b,\n       z]\n"),
        ("with:\n- a\nfor: x\n", "with:\n- a\n- z\nfor: x\n"),
        ("with: # all\n    -  'a' # why\n    # - b\n", "with: # all\n    -  'a' # why\n    -  'z'\n    # - b\n"),
        ("with:\n  - a", "with:\n  - a\n  - z"),
        ("with: a # why", "with: [a, z] # why"),
        ("with: a, b", "with: a, b, z"),
        ("\"with\" : \"a,b\"", "\"with\" : \"a,b,z\""),
        ("with:  # none\nfor: x\n", "with: [z]  # none\nfor: x\n"),
        ("with:", "with: [z]"),
        ("with: ~\n", "with: [z]\n"),
        ("{\"with\": [\"a\"]}", "{\"with\": [\"a\", \"z\"]}"),
    ] {
        check(before, after, |editor| editor.push("with", "z"));
    }
}

#[test]
fn a_new_key_goes_under_its_example_or_at_the_end() {
    for (before, after) in [
        ("", "with: [z]\n"),
        ("# only this\n", "# only this\nwith: [z]\n"),
        ("---\n", "---\nwith: [z]\n"),
        ("cuda: 12", "cuda: 12\nwith: [z]"),
        ("---\n  cuda: 12\n...\n", "---\n  cuda: 12\n  with: [z]\n...\n"),
        ("image:\n  env:\n    with: a\n", "image:\n  env:\n    with: a\nwith: [z]\n"),
        ("a: 1\n# with: []\n\n# b\nb: 2\n", "a: 1\n# with: []\nwith: [z]\n\n# b\nb: 2\n"),
        ("for:\n# with: []\n- x\n", "for:\n# with: []\n- x\nwith: [z]\n"),
        ("a: |\n  # with: x\n  # more\nb: 2\n", "a: |\n  # with: x\n  # more\nb: 2\nwith: [z]\n"),
        ("{}", "{with: [z]}"),
        ("{cuda: 12}\n", "{with: [z], cuda: 12}\n"),
    ] {
        check(before, after, |editor| editor.push("with", "z"));
    }
}

#[test]
fn removing_an_item_leaves_every_comment() {
    for (before, after) in [
        ("with: [z]", "with: []"),
        ("with: [z, a]", "with: [a]"),
        ("with: [a, z, b] # why", "with: [a, b] # why"),
        ("with: [ a, 'z' ]", "with: [ a ]"),
        ("with: [z, # why\n  a]\n", "with: [ # why\n  a]\n"),
        ("with: [\n  a,\n  z,\n]\n", "with: [\n  a,\n]\n"),
        ("with: [\n  a, # one\n  z # two\n]\n", "with: [\n  a # one\n  # z # two\n]\n"),
        ("with: [z\n  , a]\n", "with: [\n   a]\n"),
        ("with:\n  - a\n  - z\n  - b\n", "with:\n  - a\n  - b\n"),
        ("with:\n  - a\n  - \"z\" # why\n", "with:\n  - a\n  # - \"z\" # why\n"),
        ("with: # all\n- z\nfor: x\n", "with: [] # all\nfor: x\n"),
        ("with:\n- z", "with: []"),
        ("with: [\n  z,\n]\n", "with: [\n  ]\n"),
        ("with: z", "with: []"),
        ("with: a, z, b", "with: a, b"),
    ] {
        check(before, after, |editor| {
            let index = editor.items("with")?.iter().position(|item| item == "z").unwrap();
            editor.remove("with", index)
        });
    }
}

#[test]
fn a_replaced_item_keeps_its_place_and_gets_quotes_for_a_comma() {
    for (before, after) in [
        ("with: [a, b]", "with: [\"y,z\", b]"),
        ("{with: a}", "{with: \"y,z\"}"),
        ("with:\n- 'a' # why\n", "with:\n- 'y,z' # why\n"),
    ] {
        check(before, after, |editor| editor.replace("with", 0, "y,z"));
    }
}

#[test]
fn the_encoding_is_kept() {
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        // Latin-1
        |text| text.chars().map(|character| character as u8).collect(),
    ];
    for encode in encodings {
        let mut editor = Editor::new(&encode("# café\r\nwith: [a]\r\n"));
        editor.push("with", "z").unwrap();
        assert_eq!(editor.to_bytes(), encode("# café\r\nwith: [a, z]\r\n"));
    }
}

#[test]
fn a_list_that_is_shared_or_folded_is_refused() {
    for text in ["with: &all [a]", "x: &all [a]\nwith: *all", "with: >\n  a\n", "with: a,\n  b\n", "with:\n-\n  a\n"] {
        assert!(Editor::new(text.as_bytes()).push("with", "z").is_err(), "{text:?}");
    }
}

#[test]
fn a_key_with_no_colon_is_refused() {
    for text in ["? with", "{with}"] {
        assert!(Editor::new(text.as_bytes()).push("with", "z").is_err(), "{text:?}");
    }
}

#[test]
fn a_nested_list_is_edited_and_its_neighbours_are_not() {
    for (before, after) in [
        (
            "with: [a]\ne:\n  x: {with: [a]}\n  y: {with: [a]}\n",
            "with: [a]\ne:\n  x: {with: [a]}\n  y: {with: [a, z]}\n",
        ),
        ("e:\n  y: {cuda: 12}  # why\n", "e:\n  y: {with: [z], cuda: 12}  # why\n"),
        ("E:\n  y:\n    cuda: 12\n  x: {}\n", "E:\n  y:\n    with: [z]\n    cuda: 12\n  x: {}\n"),
        ("e:\n  Y: {}\n  y:  # all defaults\nfor: x\n", "e:\n  Y: {}\n  y: {with: [z]}  # all defaults\nfor: x\n"),
    ] {
        let mut editor = Editor::new(before.as_bytes()).within(&["e", "y"]);
        editor.push("with", "z").unwrap();
        assert_eq!(String::from_utf8(editor.to_bytes()).unwrap(), after);
    }
    assert!(Editor::new(b"e:\n  y: &shared {cuda: 12}\n").within(&["e", "y"]).push("with", "z").is_err());
}
