//! Trains the smoke test's digit classifier, and writes `python/cudapin/model.bin`:
//!
//!     cargo run --release --example train_model -- python/cudapin/model.bin
//!
//! The training data is synthetic: each digit is a pen stroke, shifted, slanted, scaled and speckled at random onto 8 x
//! 8 pixels. The seed is fixed and only exactly rounded arithmetic is used, so every machine gets the same bytes.

const SIDE: usize = 8;
const PIXELS: usize = SIDE * SIDE;
const HIDDEN: usize = 32;
const CLASSES: usize = 10;
const STEPS: usize = 40_000;
const HELD_OUT: usize = 2_000;
const BUILT_IN_IMAGES: usize = 20;

/// Each digit's pen stroke, as points on a grid from 0 to 4, with y downward.
const STROKES: [&[(u8, u8)]; CLASSES] = [
    &[(1, 0), (3, 0), (4, 1), (4, 3), (3, 4), (1, 4), (0, 3), (0, 1), (1, 0)],
    &[(1, 1), (2, 0), (2, 4)],
    &[(0, 1), (1, 0), (3, 0), (4, 1), (0, 4), (4, 4)],
    &[(0, 0), (3, 0), (4, 1), (2, 2), (4, 3), (3, 4), (0, 4)],
    &[(3, 4), (3, 0), (0, 3), (4, 3)],
    &[(4, 0), (0, 0), (0, 2), (3, 2), (4, 3), (3, 4), (0, 4)],
    &[(3, 0), (0, 2), (0, 4), (3, 4), (4, 3), (3, 2), (0, 2)],
    &[(0, 0), (4, 0), (1, 4)],
    &[(2, 2), (0, 1), (2, 0), (4, 1), (0, 3), (2, 4), (4, 3), (2, 2)],
    &[(4, 2), (1, 2), (0, 1), (1, 0), (4, 0), (4, 2), (2, 4)],
];

/// A 64-bit linear congruential generator.
struct Random(u64);

impl Random {
    /// Uniformly distributed between `-spread` and `spread`.
    fn around_zero(&mut self, spread: f32) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((self.0 >> 40) as f32 / (1 << 23) as f32 - 1.0) * spread
    }
}

fn draw(digit: usize, random: &mut Random) -> Vec<f32> {
    let width = 1.0 + random.around_zero(0.2);
    let height = 1.4 + random.around_zero(0.15);
    let slant = random.around_zero(0.2);
    let centre = (3.5 + random.around_zero(0.7), 3.5 + random.around_zero(0.5));
    let place = |&(x, y): &(u8, u8)| {
        let (x, y) = (f32::from(x) - 2.0 + random.around_zero(0.25), f32::from(y) - 2.0 + random.around_zero(0.25));
        (centre.0 + x * width + y * slant, centre.1 + y * height)
    };
    let points: Vec<(f32, f32)> = STROKES[digit].iter().map(place).collect();
    let ink = |pixel: usize| {
        let point = ((pixel % SIDE) as f32, (pixel / SIDE) as f32);
        let nearest = points.windows(2).map(|line| distance(point, line[0], line[1])).fold(f32::MAX, f32::min);
        ((1.1 - nearest).max(0.0) + random.around_zero(0.15)).clamp(0.0, 1.0)
    };
    (0..PIXELS).map(ink).collect()
}

/// The distance from `point` to the line segment between `from` and `to`.
fn distance(point: (f32, f32), from: (f32, f32), to: (f32, f32)) -> f32 {
    let line = (to.0 - from.0, to.1 - from.1);
    let offset = (point.0 - from.0, point.1 - from.1);
    let along = ((offset.0 * line.0 + offset.1 * line.1) / (line.0 * line.0 + line.1 * line.1)).clamp(0.0, 1.0);
    let gap = (offset.0 - along * line.0, offset.1 - along * line.1);
    (gap.0 * gap.0 + gap.1 * gap.1).sqrt()
}

/// Approximates `exp` as (1 + x / 1024) to the power 1024, because the C library's differs between machines in its last
/// bit.
fn exp(x: f32) -> f32 {
    (0..10).fold((1.0 + x / 1024.0).max(0.0), |power, _| power * power)
}

struct Layer {
    /// One row for each output.
    weights: Vec<f32>,
    bias: Vec<f32>,
}

impl Layer {
    fn new(inputs: usize, outputs: usize, random: &mut Random) -> Self {
        let spread = (3.0 / inputs as f32).sqrt();
        Self { weights: (0..inputs * outputs).map(|_| random.around_zero(spread)).collect(), bias: vec![0.0; outputs] }
    }

    fn forward(&self, input: &[f32]) -> Vec<f32> {
        let rows = self.weights.chunks(input.len()).zip(&self.bias);
        rows.map(|(row, bias)| row.iter().zip(input).fold(*bias, |sum, (weight, value)| sum + weight * value)).collect()
    }

    /// One step of gradient descent. Returns the gradient at the input.
    fn learn(&mut self, input: &[f32], gradient: &[f32], rate: f32) -> Vec<f32> {
        let mut input_gradient = vec![0.0; input.len()];
        for ((row, bias), slope) in self.weights.chunks_mut(input.len()).zip(&mut self.bias).zip(gradient) {
            *bias -= rate * slope;
            for ((weight, value), back) in row.iter_mut().zip(input).zip(&mut input_gradient) {
                *back += *weight * slope;
                *weight -= rate * slope * value;
            }
        }
        input_gradient
    }
}

fn relu(values: Vec<f32>) -> Vec<f32> {
    values.into_iter().map(|value| if value > 0.0 { value } else { 0.0 }).collect()
}

/// The model's file, and its accuracy on images that it never saw.
fn train() -> (Vec<u8>, f32) {
    let mut random = Random(2026);
    let mut first = Layer::new(PIXELS, HIDDEN, &mut random);
    let mut second = Layer::new(HIDDEN, CLASSES, &mut random);
    for step in 0..STEPS {
        let digit = step % CLASSES;
        let rate = 0.03 * (1.0 - step as f32 / STEPS as f32);
        let image = draw(digit, &mut random);
        let hidden = relu(first.forward(&image));
        let scores = second.forward(&hidden);
        let largest = scores.iter().copied().fold(f32::MIN, f32::max);
        let total: f32 = scores.iter().map(|score| exp(score - largest)).sum();
        let mut gradient: Vec<f32> = scores.iter().map(|score| exp(score - largest) / total).collect();
        gradient[digit] -= 1.0;
        let back = second.learn(&hidden, &gradient, rate);
        let through_relu: Vec<f32> =
            back.iter().zip(&hidden).map(|(slope, value)| if *value > 0.0 { *slope } else { 0.0 }).collect();
        first.learn(&image, &through_relu, rate);
    }

    let unseen: Vec<(usize, Vec<f32>)> =
        (0..HELD_OUT).map(|index| (index % CLASSES, draw(index % CLASSES, &mut random))).collect();
    let is_right = |(digit, image): &&(usize, Vec<f32>)| {
        let scores = second.forward(&relu(first.forward(image)));
        scores.iter().all(|score| *score <= scores[*digit])
    };
    let accuracy = unseen.iter().filter(is_right).count() as f32 / HELD_OUT as f32;

    let built_in = &unseen[..BUILT_IN_IMAGES];
    let parameters = [first.weights, first.bias, second.weights, second.bias].concat();
    let images = built_in.iter().flat_map(|(_, image)| image.iter().copied());
    let labels = built_in.iter().map(|(digit, _)| *digit as f32);
    (parameters.into_iter().chain(images).chain(labels).flat_map(f32::to_le_bytes).collect(), accuracy)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name the file to write")?;
    let (bytes, accuracy) = train();
    std::fs::write(path, bytes)?;
    println!("{:.1}% right on {HELD_OUT} images that it never saw", accuracy * 100.0);
    Ok(())
}

#[test]
fn the_built_in_model_is_what_this_program_makes() {
    let (bytes, accuracy) = train();
    assert!(bytes == include_bytes!("../python/cudapin/model.bin"));
    assert!(accuracy > 0.98, "{accuracy}");
}
