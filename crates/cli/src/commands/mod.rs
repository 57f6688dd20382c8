//! One file for each command. Its `main` gives the status to exit with.

pub mod diff;
pub mod env;
pub mod replay;
pub mod report;
pub mod run;
pub mod sim;
