//! Recognising GPUs and drivers, as a user types them or a driver reports them.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::HARDWARE;
use super::cards::{self, CARDS, Card, words};
use crate::model::{Capability, CudaVersion, Gpu, Version, guess_cuda};
use crate::util::text;
use crate::util::yaml::serde_as_text;

/// A word that more cards than this have in their names, such as `rtx`, is no attempt at naming one.
const MAX_MEANINGS: usize = 10;

/// The capability of a GPU as a driver names it. `nvidia-smi` may have truncated the name with `...`.
pub fn capability_of(name: &str) -> Option<Capability> {
    let name_words = words(name);
    match cards::named_in(&name_words) {
        Some(card) => Some(card.capability),
        None if name.ends_with("...") => {
            cards::starting_with(&name_words).iter().map(|card| card.capability).all_equal_value().ok()
        }
        None => None,
    }
}

/// The known card that some text has the whole name of.
pub fn card_named_in(text: &str) -> Option<Gpu> {
    cards::named_in(&words(text)).map(Card::to_gpu)
}

pub fn is_jetson(gpu: &Gpu) -> bool {
    gpu.capability.and_then(|capability| HARDWARE.family(capability)).is_some_and(|family| family.jetson)
}

/// Forward compatibility is for data-centre GPUs. A GPU with no name counts as one, and gets a warning elsewhere.
pub fn supports_forward(gpu: &Gpu) -> bool {
    !is_consumer_card(gpu) && !is_jetson(gpu)
}

/// A GeForce card, also when only its model is given, as in `RTX 4090`.
fn is_consumer_card(gpu: &Gpu) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)geforce|titan|\bgtx?\b|\brtx ?[2-9]0[5-9]0").expect("a valid pattern"));
    gpu.name.as_ref().is_some_and(|name| PATTERN.is_match(name))
}

/// Whether this GPU is only ever paired with an Arm processor.
pub fn implies_arm(gpu: &Gpu) -> bool {
    let card = gpu.name.as_ref().and_then(|name| cards::named_in(&words(name)));
    is_jetson(gpu) || card.is_some_and(|card| HARDWARE.arm_cards.iter().any(|arm| arm == card.name))
}

/// A GPU as a user types it: `a100`, `"RTX 4090"`, `sm_80` or `8.0`.
#[derive(Clone, Debug)]
pub struct GpuSpec(pub Gpu);

impl FromStr for GpuSpec {
    type Err = String;

    fn from_str(input: &str) -> Result<Self, String> {
        let input = input.trim();
        if let Ok(capability) = input.parse() {
            return check_exists(capability).map(|()| Self(Gpu { name: None, capability: Some(capability) }));
        }

        let typed = words(input);
        // Catch the letter O typed for a zero: `a10O` would otherwise be taken for an A10.
        let digit_for =
            |word: &str| [("o", "0"), ("oo", "00")].into_iter().find(|pair| pair.0 == word).map(|pair| pair.1);
        if let Some((letters, digits)) = typed.last().and_then(|word| Some((word, digit_for(word)?))) {
            let guess = input.to_lowercase().strip_suffix(letters.as_str()).map(|start| format!("{start}{digits}"));
            return Err(format!("unknown GPU `{input}`{}", text::did_you_mean(guess)));
        }

        if let Some(card) = cards::named_in(&typed) {
            let rest = typed.join(" ").replacen(&card.words.join(" "), "", 1);
            if cards::named_in(&words(&rest)).is_some_and(|other| other.capability != card.capability) {
                return Err(format!("`{input}` names more than one GPU; put a comma between them"));
            }
            return Ok(Self(card.to_gpu()));
        }
        let guess = match &cards::matching_part(&typed)[..] {
            [only] => return Ok(Self(only.to_gpu())),
            meanings if (2..=MAX_MEANINGS).contains(&meanings.len()) => {
                let meanings =
                    meanings.iter().map(|card| format!("`{}` ({})", card.name, card.capability.sm())).join(", ");
                return Err(format!("`{input}` could be any of {meanings}; give the whole name, or the capability"));
            }
            _ => text::did_you_mean(text::nearest(input, CARDS.iter().map(|card| card.name))),
        };
        Err(format!("unknown GPU `{input}`{guess} (any GPU can be given by its capability, like sm_80 or 8.0)"))
    }
}

/// New capabilities have only been added from 10.0 up, so an unknown one below that is a typo.
fn check_exists(capability: Capability) -> Result<(), String> {
    if capability.major >= 10 || capability.major < 3 || HARDWARE.family(capability).is_some() {
        return Ok(());
    }
    let known = HARDWARE.gpus.iter().map(|family| family.capability);
    let nearest = known.min_by_key(|known| known.number().abs_diff(capability.number())).unwrap_or(capability);
    Err(format!("no GPU has capability {capability}; did you mean `{nearest}`?"))
}

impl fmt::Display for GpuSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.name {
            Some(name) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}

/// A driver as a user types it: its own version, or the CUDA version that it reports.
#[derive(Clone, Debug)]
pub enum DriverSpec {
    Version(Version),
    Cuda(CudaVersion),
}

impl DriverSpec {
    /// The driver's own version, if that was given, and the newest CUDA that it runs, if that is known.
    pub fn split(&self) -> (Option<Version>, Option<CudaVersion>) {
        match self {
            Self::Version(version) => (Some(version.clone()), HARDWARE.cuda_for_driver(version)),
            Self::Cuda(cuda) => (None, Some(*cuda)),
        }
    }
}

pub fn is_driver_version(version: &Version) -> bool {
    (300..1000).contains(&version.major()) && version.parts().len() <= 3
}

impl FromStr for DriverSpec {
    type Err = String;

    fn from_str(input: &str) -> Result<Self, String> {
        let number = input.trim().trim_start_matches(['r', 'R', 'v', 'V']);
        match (number.parse::<Version>(), number.parse::<CudaVersion>()) {
            (Ok(version), _) if is_driver_version(&version) => Ok(Self::Version(version)),
            (_, Ok(cuda)) if cuda.major < 30 && cuda.minor < 20 => Ok(Self::Cuda(cuda)),
            _ => {
                let guess =
                    guess_cuda(number).map(|guess| if guess.contains('.') { guess } else { format!("{guess}.0") });
                let guess = text::did_you_mean(guess);
                Err(format!(
                    "`{input}` isn't a driver version{guess} (like 550 or 550.54.15, or the CUDA version that nvidia-smi shows, like 12.4)"
                ))
            }
        }
    }
}

impl fmt::Display for DriverSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => version.fmt(f),
            Self::Cuda(cuda) => cuda.fmt(f),
        }
    }
}

serde_as_text!(GpuSpec, DriverSpec);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_drivers() {
        for (name, expected) in [
            ("NVIDIA A100-SXM4-80GB", Some("8.0")),
            ("NVIDIA A10G", Some("8.6")),
            ("Tesla V100S-PCIE-32GB", Some("7.0")),
            ("Tesla K40m", Some("3.5")),
            ("Quadro RTX 6000", Some("7.5")),
            ("NVIDIA RTX A6000", Some("8.6")),
            ("NVIDIA RTX 6000 Ada Generation", Some("8.9")),
            ("NVIDIA RTX PRO 6000 Blackwell Server Edition", Some("12.0")),
            ("GeForce GTX TITAN X", Some("5.2")),
            ("TITAN X (Pascal)", Some("6.1")),
            ("NVIDIA GH200 480GB", Some("9.0")),
            ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", Some("9.0")),
            ("NVIDIA T1000 8GB", Some("7.5")),
            ("NVIDIA RTX 5880...", Some("8.9")),
            ("NVIDIA RTX 6000...", None),
            ("GeForce RTX 208...", Some("7.5")),
            ("GeForce GTX 108...", Some("6.1")),
            ("NVIDIA GeForce ...", None),
            ("NVIDIA GeForce RTX ...", None),
            ("NVIDIA Z900", None),
        ] {
            assert_eq!(capability_of(name).map(|found| found.to_string()).as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn every_card_is_found_by_its_own_name() {
        for card in CARDS.iter() {
            assert_eq!(card.name.parse::<GpuSpec>().unwrap().0, card.to_gpu());
        }
    }

    #[test]
    fn names_from_users() {
        let typed = |text: &str| text.parse::<GpuSpec>().map(|gpu| gpu.to_string());
        assert_eq!(typed("rtx4090").unwrap(), "RTX 4090");
        assert_eq!(typed("4090").unwrap(), "RTX 4090");
        assert_eq!(typed("a6000").unwrap(), "RTX A6000");
        assert_eq!(typed("8.0").unwrap(), "sm_80");
        assert!(typed("h1000").unwrap_err().contains("did you mean `H100`"));
        assert!(typed("rtx 6000").unwrap_err().contains("`Quadro RTX 6000` (sm_75), `RTX A6000` (sm_86)"));
        assert!(typed("8.5").unwrap_err().contains("did you mean `8.6`"));
        assert!(typed("v100 a100").unwrap_err().contains("more than one GPU"));
    }
}
