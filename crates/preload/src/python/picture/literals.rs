//! Knows which strings are written in the program. Any other key or attribute is the program's data, and may be a
//! secret, so it never leaves the picture.

use std::hash::{DefaultHasher, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::classes::{Classes, Kind};
use super::object::{LONGEST_NAME, Object};

/// A program that compiles code without end must not make this grow with it.
const MOST_REMEMBERED: usize = 1 << 17;

/// The fingerprints of literals in code that has gone, and of those that a picture has found before. It is locked
/// only under the GIL, so nobody waits for it and `os.fork` never copies it locked.
static REMEMBERED: Mutex<FxHashSet<u64>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));

fn remembered() -> MutexGuard<'static, FxHashSet<u64>> {
    REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn fingerprint(characters: impl Iterator<Item = u32>) -> u64 {
    let mut hasher = DefaultHasher::new();
    characters.for_each(|point| hasher.write_u32(point));
    hasher.finish()
}

/// Equal for equal strings, and far cheaper than a fingerprint.
fn outline(string: Object) -> (usize, Option<u32>) {
    (string.len(), string.characters().next())
}

/// Those of `strings` that are written in `codes`, or were in the user's code that has gone.
pub fn written(classes: &mut Classes, strings: &[Object], codes: FxHashSet<Object>) -> FxHashSet<Object> {
    let mut remembered = remembered();
    let prints: Vec<_> = strings.iter().map(|string| fingerprint(string.characters())).collect();
    let unknown = || strings.iter().zip(&prints).filter(|(_, print)| !remembered.contains(print));
    let outlines: FxHashSet<_> = unknown().map(|(&string, _)| outline(string)).collect();
    let mut sought: FxHashSet<u64> = unknown().map(|(_, &print)| print).collect();
    let mut found = FxHashSet::default();
    for code in codes {
        if sought.is_empty() {
            break;
        }
        each_string(classes, code, |string| {
            if outlines.contains(&outline(string)) {
                found.extend(sought.take(&fingerprint(string.characters())));
            }
        });
    }
    let is_written = |print: &u64| found.contains(print) || remembered.contains(print);
    let written = strings
        .iter()
        .zip(&prints)
        .filter(|(_, print)| is_written(print))
        .map(|(&string, _)| string)
        .collect();
    let room = MOST_REMEMBERED.saturating_sub(remembered.len());
    remembered.extend(found.into_iter().take(room));
    written
}

/// The constants and the names of attributes in a code object and in those nested in it.
fn each_string(classes: &mut Classes, code: Object, mut visit: impl FnMut(Object)) {
    let mut pending = vec![code];
    while let Some(object) = pending.pop() {
        if classes.kind(object) == Kind::Code {
            pending.extend(
                ["co_consts", "co_names"].into_iter().filter_map(|field| classes.field(object, field)),
            );
        }
        for item in object.items().flatten() {
            match classes.kind(item) {
                Kind::Text if item.len() <= LONGEST_NAME => visit(item),
                Kind::Tuple | Kind::Code => pending.push(item),
                _ => {}
            }
        }
    }
}

/// A script's code goes when its last line has run, and so does a notebook cell's.
///
/// # Safety
/// The GIL is held, and `code` is a code object that is about to be destroyed.
pub unsafe fn remember(code: usize) {
    let _ = std::panic::catch_unwind(|| {
        // SAFETY: the caller's promise.
        let (code, layout) =
            unsafe { Object::at(code as _) }.zip(vramtrace::internal::stack::python_layout())?;
        // SAFETY: the stack reader relies on the same field.
        let file = unsafe {
            Object::at(code.raw().byte_add(layout.code_file).cast::<crate::python::api::Raw>().read())
        }?;
        super::is_users_file(&file.text()).then_some(())?;
        let mut remembered = remembered();
        each_string(&mut Classes::new(layout), code, |string| {
            if remembered.len() < MOST_REMEMBERED {
                remembered.insert(fingerprint(string.characters()));
            }
        });
        Some(())
    });
}
