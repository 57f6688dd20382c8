//! `VRAMTRACE_SERVE`: makes PyTorch ask the driver for each tensor, so that our pool serves it.

use std::env;

use crate::options::Options;
use crate::pytorch;

pub fn choose_pytorch_backend() {
    // Not `Options::get`, which keeps what it reads: a program with `install!()` may yet set variables in `main`.
    if !Options::parse(|name| env::var_os(name)).0.serve {
        return;
    }
    for (name, settings) in pytorch::variables_to_serve(|name| env::var_os(name)) {
        // `vramtrace run` and `env` have set them already.
        if env::var_os(name).is_none_or(|now| now != *settings) {
            // SAFETY: this runs before `main`. Only a thread from an earlier constructor could be reading them.
            unsafe { env::set_var(name, settings) };
        }
    }
}
