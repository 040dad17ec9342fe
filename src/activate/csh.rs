//! The environment as a script for csh and tcsh.
//!
//! csh has no one-line loop, and `eval` joins all lines into one. So each value that depends on the old one is computed
//! by `sh`. Its script is passed in a variable, so that csh expands nothing in it.

use itertools::Itertools;

use super::{ShellEnvironment, posix};
use crate::error::Result;

pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''").replace('!', r"'\!'"))
}

pub fn csh(environment: &ShellEnvironment) -> Result<String> {
    environment.check_expressible("csh", &["\n"])?;
    // Here `sh` also prints each change as a command for csh, quoted as `quote` does it.
    let put = posix::define_put(
        r#"if test -n "$2"; then printf "setenv %s '%s';\n" "$1" "$(printf '%s\n' "$2" | sed "s/['!]/'\\\\&'/g")"; else echo "unsetenv $1;"; fi; "#,
    );
    let undo = format!("{put} {}", posix::undo_earlier(environment).lines().map(str::trim).join(" "));
    let undo = format!("setenv _CUDAPIN {};\neval \"`printenv _CUDAPIN | /bin/sh`\";", quote(&undo));
    let values =
        environment.assignments().map(|(name, value)| format!("setenv {name} {};", quote(&value.to_string_lossy())));
    let changes = posix::changes(environment).into_iter().map(|(name, script)| {
        let script = quote(&format!(r#"{} printf '%s\n' "${name}""#, script.replace('\n', " ")));
        format!("setenv _CUDAPIN {script};\nsetenv {name} \"`printenv _CUDAPIN | /bin/sh`\";")
    });
    Ok(std::iter::once(undo).chain(values).chain(changes).join("\n") + "\nunsetenv _CUDAPIN;")
}
