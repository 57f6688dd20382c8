//! The real driver, called through a table of our own.
