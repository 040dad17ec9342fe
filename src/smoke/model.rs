//! The built-in digit classifier, and its reference results on the CPU. `examples/train_model.rs` writes `model.bin`,
//! which the Python package holds.

const FILE: &[u8] = include_bytes!("../../python/cudapin/model.bin");
const PIXELS: usize = 64;
const HIDDEN: usize = 32;
const CLASSES: usize = 10;
pub const IMAGES: usize = 20;

/// The largest difference from the CPU that passes. Single-precision rounding gives about 1e-5, while one wrong weight,
/// or TF32, gives far more than this.
pub const TOLERANCE: f64 = 1e-3;

pub struct Layer {
    pub inputs: usize,
    pub outputs: usize,
    /// One row for each output.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

pub struct Model {
    /// Followed by a ReLU.
    pub hidden: Layer,
    /// Followed by a log-softmax.
    pub output: Layer,
    /// One row for each image. The model wasn't trained on these.
    pub images: Vec<f32>,
    pub labels: Vec<usize>,
}

impl Model {
    pub fn built_in() -> Self {
        let mut floats = FILE.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
        let mut take = |count: usize| floats.by_ref().take(count).collect::<Vec<f32>>();
        let mut layer =
            |inputs, outputs| Layer { inputs, outputs, weights: take(inputs * outputs), bias: take(outputs) };
        let (hidden, output) = (layer(PIXELS, HIDDEN), layer(HIDDEN, CLASSES));
        Self {
            hidden,
            output,
            images: take(IMAGES * PIXELS),
            labels: take(IMAGES).into_iter().map(|label| label as usize).collect(),
        }
    }

    /// Log-probabilities in double precision, one row for each image.
    pub fn on_cpu(&self) -> Vec<f64> {
        let rows = self.images.chunks(PIXELS).flat_map(|image| {
            let image: Vec<f64> = image.iter().copied().map(f64::from).collect();
            let hidden: Vec<f64> = self.hidden.apply(&image).into_iter().map(|value| value.max(0.0)).collect();
            let scores = self.output.apply(&hidden);
            let normaliser = scores.iter().map(|score| score.exp()).sum::<f64>().ln();
            scores.into_iter().map(move |score| score - normaliser)
        });
        rows.collect()
    }
}

impl Layer {
    fn apply(&self, input: &[f64]) -> Vec<f64> {
        let dot = |row: &[f32]| row.iter().zip(input).map(|(weight, value)| f64::from(*weight) * value).sum::<f64>();
        self.weights.chunks(self.inputs).zip(&self.bias).map(|(row, bias)| dot(row) + f64::from(*bias)).collect()
    }
}

pub fn predictions(scores: &[f64]) -> Vec<usize> {
    let best = |row: &[f64]| (0..CLASSES).max_by(|a, b| row[*a].total_cmp(&row[*b])).unwrap_or(0);
    scores.chunks(CLASSES).map(best).collect()
}

/// `None` if any result is NaN or infinite. `f64::max` alone would ignore a NaN.
pub fn largest_error(found: &[f64], expected: &[f64]) -> Option<f64> {
    found.iter().zip(expected).try_fold(0.0, |largest: f64, (found, expected)| {
        found.is_finite().then(|| largest.max((found - expected).abs()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_reads_its_images_correctly() {
        let model = Model::built_in();
        assert_eq!(predictions(&model.on_cpu()), (0..IMAGES).map(|index| index % CLASSES).collect::<Vec<_>>());
        assert_eq!(predictions(&model.on_cpu()), model.labels);
    }
}
