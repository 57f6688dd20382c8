//! Names what a comprehension is still filling by the variable that it is about to be given to.

use vramtrace_capture::{Capture, Holder, OriginId, Root};

/// `main(): outputs[*]` for `<listcomp>(): <unnamed list>[*]`, if the statement is `outputs = [... for ...]`.
pub fn named(capture: &Capture, id: OriginId, path: &Holder) -> Option<Holder> {
    let Root::Unnamed { function: scope, class } = &path.root else { return None };
    let brackets = match class.as_str() {
        "list" => ['[', ']'],
        "dict" | "set" => ['{', '}'],
        _ => return None,
    };
    let function = scope.as_deref().unwrap_or("<module>");
    let origin = capture.origin(id);
    let chain = origin.backward.map_or(origin.python, |backward| backward.caller);
    let calls: Vec<_> = capture.frames_of(chain).flat_map(|frame| &frame.calls).collect();
    let at =
        calls.iter().rposition(|call| call.function == function.rsplit('.').next().unwrap_or(function))?;
    // A comprehension may call a function with another, and the walk does not say whose list it saw.
    if calls[..at].windows(2).any(|pair| pair[0].function == function && pair[1].function != function) {
        return None;
    }
    // Before Python 3.12 a comprehension has a frame of its own.
    let statement = calls.get(at + usize::from(function.ends_with("comp>")))?;
    let variable = target(statement.source.as_deref()?, brackets)?;
    let name = variable.to_owned();
    let root = match &*statement.function {
        "<module>" => Root::Global { module: None, name },
        _ if !function.ends_with("comp>") => Root::Local { function: function.into(), name },
        outer => Root::Local { function: outer.into(), name },
    };
    Some(Holder { root, steps: path.steps.clone() })
}

/// What a statement assigns to, if its whole value is one comprehension, which may go on below.
fn target(source: &str, [open, close]: [char; 2]) -> Option<&str> {
    let (target, value) = source.split(" #").next()?.trim_end().split_once(" = ")?;
    let inside = value.strip_prefix(open)?;
    let mut depth = 1;
    let end = inside.find(|c| {
        depth += i32::from(c == open) - i32::from(c == close);
        depth == 0
    });
    let is_whole = end.is_none_or(|end| end + 1 == inside.len() && inside.contains(" for "));
    (is_whole && target.chars().all(|c| c.is_alphanumeric() || "_.".contains(c))).then_some(target)
}
