//! One file for each command. Its `main` gives the status to exit with.

pub mod diff;
pub mod doctor;
pub mod env;
pub mod replay;
pub mod report;
pub mod run;
pub mod sim;
pub mod top;
