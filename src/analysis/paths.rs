//! Holder paths such as `main(): probe.seen['0'][*] -> autograd graph`: which belong together, and their sum.

/// Where the variable begins, after any `function(): `.
fn root_of(path: &str) -> usize {
    path.find(": ").filter(|&at| !path[..at].contains('[')).map_or(0, |at| at + 2)
}

/// Splits before each `.name`, `[key]` and ` -> step`. Keys may hold any of those characters.
fn pieces(path: &str) -> Vec<&str> {
    let root = root_of(path);
    let (mut starts, mut depth, mut quote) = (vec![0], 0usize, None);
    for (at, c) in path.char_indices().filter(|&(at, _)| at >= root) {
        match (c, quote) {
            (_, Some(open)) if c == open => quote = None,
            (_, Some(_)) => {}
            ('\'' | '"', None) if depth > 0 => quote = Some(c),
            ('[', None) => {
                starts.extend((depth == 0).then_some(at));
                depth += 1;
            }
            (']', None) => depth = depth.saturating_sub(1),
            ('.', None) if depth == 0 => starts.push(at),
            (' ', None) if depth == 0 && path[at..].starts_with(" -> ") => starts.push(at),
            _ => {}
        }
    }
    starts.push(path.len());
    starts.windows(2).map(|pair| &path[pair[0]..pair[1]]).filter(|piece| !piece.is_empty()).collect()
}

/// The container that grows: the path up to its first folded key or its first step that is not Python.
pub fn container(path: &str) -> String {
    let pieces = pieces(path);
    let kept = pieces
        .into_iter()
        .take_while(|piece| !["[*]", ".keys()"].contains(piece) && !piece.starts_with(" -> "));
    kept.map(|piece| if piece.starts_with('[') { "[]" } else { piece }).collect()
}

/// The variable that a path starts from. `self` alone says too little.
pub fn variable(path: &str) -> String {
    let pieces = pieces(path);
    let is_self = pieces.first().is_some_and(|first| *first == "self" || first.ends_with(": self"));
    pieces.into_iter().take(1 + usize::from(is_self)).collect()
}

/// What the user would write to reach the memory, without the steps that only we can take.
pub fn expression(path: &str) -> &str {
    let path = path.split(" -> ").next().unwrap_or(path);
    &path[root_of(path)..]
}

/// The first path, with `[*]` for each key in which another of the same shape differs.
pub fn fold(paths: &[&str]) -> String {
    let mut folded = paths.first().map_or_else(Vec::new, |first| pieces(first));
    for other in paths.iter().skip(1).map(|path| pieces(path)) {
        let alike = |(a, b): (&&str, &&str)| a == b || a.starts_with('[') && b.starts_with('[');
        if other.len() == folded.len() && folded.iter().zip(&other).all(alike) {
            folded
                .iter_mut()
                .zip(other)
                .filter(|(ours, theirs)| *ours != theirs)
                .for_each(|(ours, _)| *ours = "[*]");
        }
    }
    folded.concat()
}

/// One path for several, of which the first holds most. Where they lead to different parts of the same
/// entries, such as a model's weights and gradients, it is the path to what has those parts.
pub fn summary(paths: &[&str]) -> String {
    let (folded, common) = (fold(paths), common(paths));
    let has_parts = paths.iter().any(|path| pieces(path).len() != pieces(&folded).len());
    if has_parts && common.contains("[*]") && !folded.contains(" -> ") { common } else { folded }
}

/// The longest path that they all begin with.
pub fn common(paths: &[&str]) -> String {
    let mut common = paths.first().map_or_else(Vec::new, |first| pieces(first));
    for other in paths.iter().skip(1).map(|path| pieces(path)) {
        common.truncate(common.iter().zip(other).take_while(|(ours, theirs)| *ours == theirs).count());
    }
    common.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_may_hold_dots_and_brackets() {
        assert_eq!(
            pieces("Job.run(): a.b['x.]y'][*] -> view"),
            ["Job.run(): a", ".b", "['x.]y']", "[*]", " -> view"]
        );
        assert_eq!(container("log['a: b'][*].out"), "log[]");
        assert_eq!(container("memo.keys()[*]"), container("memo[*]"));
        assert_eq!(expression("main(): tracker.state -> autograd graph"), "tracker.state");
        assert_eq!(variable("Job.run(): self.model.head.weight"), "Job.run(): self.model");
    }

    #[test]
    fn like_paths_fold_and_unlike_ones_do_not() {
        assert_eq!(fold(&["seen['0'][*]", "seen['2'][*]", "seen['3'].bias"]), "seen[*][*]");
        assert_eq!(common(&["net.layer1.weight", "net.layer10.weight"]), "net");
        assert_eq!(summary(&["runs[*].net.parameters()", "runs[*].opt.state[*][*]"]), "runs[*]");
        assert_eq!(summary(&["log[*] -> autograd graph", "log[*]"]), "log[*] -> autograd graph");
    }
}
