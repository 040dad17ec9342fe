//! One cuDNN convolution. Its top library loads by itself, and only real work shows that its parts are there and agree.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;

use super::errors::Stop;
use super::gpu::Memory;

const SIDE: usize = 8;
const FILTER: usize = 3;
const OUT: usize = SIDE - FILTER + 1;

type Handle = *mut c_void;

/// Calls a function of cuDNN's, and returns from the caller unless it succeeds.
macro_rules! call {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: each signature is the one in cudnn.h for versions 8 and 9, and each pointer is to a live value of that type.
        let status = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name)).map(|function| function($($argument),*)) };
        match status {
            Ok(0) => {}
            Ok(status) => return Err(failure(stringify!($name), &format!("gave status {status}"))),
            Err(_) => return Err(failure(stringify!($name), "is missing")),
        }
    }};
}

fn failure(call: &str, what: &str) -> Stop {
    Stop::Failed(format!(
        "{call} {what}. This cuDNN may have no code for the GPU, or parts from several versions. Lock again with --gpu set to it."
    ))
}

/// On the current GPU. The numbers are small and whole, so the result is exact even in TF32.
pub fn convolve(file: &Path) -> Result<(), Stop> {
    // SAFETY: the load stage has already run its initialisers.
    let cudnn = unsafe { Library::new(file) }.map_err(|error| Stop::Failed(error.to_string()))?;
    let image: Vec<f32> = (0..SIDE * SIDE).map(|at| (at * 7 % 11) as f32).collect();
    let filter: Vec<f32> = (0..FILTER * FILTER).map(|at| (at * 2 % 5) as f32 - 1.0).collect();
    let at = |out: usize| {
        (0..FILTER * FILTER)
            .map(|tap| filter[tap] * image[(out / OUT + tap / FILTER) * SIDE + out % OUT + tap % FILTER])
            .sum::<f32>()
    };
    let (x, w, y) = (Memory::from(&image)?, Memory::from(&filter)?, Memory::from(&[-1e6; OUT * OUT])?);

    // NCHW, 32-bit floats and the implicit-GEMM algorithm are each number 0. Cross-correlation is mode 1.
    let [mut handle, mut x_shape, mut w_shape, mut y_shape, mut convolution]: [Handle; 5] = [null_mut(); 5];
    call!(cudnn.cudnnCreate(&raw mut handle => *mut Handle));
    for (shape, side) in [(&mut x_shape, SIDE as c_int), (&mut y_shape, OUT as c_int)] {
        call!(cudnn.cudnnCreateTensorDescriptor(shape => *mut Handle));
        call!(cudnn.cudnnSetTensor4dDescriptor(*shape => Handle, 0 => c_int, 0 => c_int, 1 => c_int, 1 => c_int, side => c_int, side => c_int));
    }
    let side = FILTER as c_int;
    call!(cudnn.cudnnCreateFilterDescriptor(&raw mut w_shape => *mut Handle));
    call!(cudnn.cudnnSetFilter4dDescriptor(w_shape => Handle, 0 => c_int, 0 => c_int, 1 => c_int, 1 => c_int, side => c_int, side => c_int));
    call!(cudnn.cudnnCreateConvolutionDescriptor(&raw mut convolution => *mut Handle));
    call!(cudnn.cudnnSetConvolution2dDescriptor(
        convolution => Handle, 0 => c_int, 0 => c_int, 1 => c_int, 1 => c_int, 1 => c_int, 1 => c_int, 1 => c_int, 0 => c_int
    ));
    let mut bytes = 0;
    call!(cudnn.cudnnGetConvolutionForwardWorkspaceSize(
        handle => Handle, x_shape => Handle, w_shape => Handle, convolution => Handle, y_shape => Handle, 0 => c_int, &raw mut bytes => *mut usize
    ));
    let workspace = Memory::from(&vec![0.0; bytes / size_of::<f32>() + 1])?;
    call!(cudnn.cudnnConvolutionForward(
        handle => Handle, &1.0 => *const f32, x_shape => Handle, x.at => Handle, w_shape => Handle, w.at => Handle, convolution => Handle,
        0 => c_int, workspace.at => Handle, bytes => usize, &0.0 => *const f32, y_shape => Handle, y.at => Handle
    ));
    let found = y.read()?;
    call!(cudnn.cudnnDestroy(handle => Handle));
    if found.into_iter().eq((0..OUT * OUT).map(at)) {
        Ok(())
    } else {
        Err(failure("cudnnConvolutionForward", "gave a wrong result"))
    }
}
