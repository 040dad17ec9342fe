//! Recognising files that probably hold credentials. Everything in an image can be read by anyone who has the image.

use std::path::Path;
use std::sync::LazyLock;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// In the syntax of `.gitignore`. A `.git` can hold a token in a remote's address, and every secret ever committed.
const NAMES: &str = "
    .env .env.* *.env .envrc !*.env/ !.env.*/ !.env.example !.env.sample !.env.template !.env.dist
    .git .git-credentials .netrc .pypirc .npmrc .pgpass .bash_history .zsh_history .Xauthority
    .ssh/ .gnupg/ .aws/ .azure/ .kube/ **/.docker/config.json **/.config/gcloud/ **/.config/gh/
    **/huggingface/token **/huggingface/stored_tokens **/.huggingface/token kaggle.json
    id_rsa id_dsa id_ecdsa id_ed25519 *.ppk *.p12 *.pfx *.keytab krb5cc_* x509up_u*";

/// The end of the line that opens a private key of any type.
const KEY_MARKER: &str = "PRIVATE KEY-----";
/// In these, a key may follow a certificate or be a service account's field. In other files it must come first, since
/// source code that handles keys has the marker too.
const KEY_EXTENSIONS: [&str; 3] = ["pem", "key", "json"];
pub const MAX_KEY_FILE_BYTES: u64 = 64 * 1024;

static PATTERNS: LazyLock<Gitignore> = LazyLock::new(|| {
    let mut builder = GitignoreBuilder::new("/");
    builder.case_insensitive(true).expect("it can't fail");
    for pattern in NAMES.split_whitespace() {
        builder.add_line(None, pattern).expect("a valid pattern");
    }
    builder.build().expect("valid patterns")
});

/// `path` is absolute. `start` is the file's first bytes.
pub fn is_likely_secret(path: &Path, is_folder: bool, start: &[u8]) -> bool {
    PATTERNS.matched(path, is_folder).is_ignore() || holds_private_key(path, start)
}

fn holds_private_key(path: &Path, start: &[u8]) -> bool {
    let text = crate::util::text::decode(start);
    let extension = path.extension().unwrap_or_default();
    if KEY_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return text.contains(KEY_MARKER);
    }
    text.trim_start().lines().next().is_some_and(|line| line.starts_with("-----BEGIN ") && line.contains("PRIVATE KEY"))
}
