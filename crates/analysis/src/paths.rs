//! Holders such as `main(): probe.seen['0'][*] -> autograd graph`: which belong together, and their sum.

use vramtrace_capture::{Holder, Holding, Root, Step};

/// How many steps the user could type. The rest are steps that only we can take, and are written after an arrow.
pub fn typed_steps(path: &Holder) -> usize {
    let is_typed = |at: usize| match path.steps[at] {
        Step::Gradient => path.steps[..at].last() != Some(&Step::Parameters),
        Step::Attribute(_) | Step::AnyAttribute | Step::Parameters | Step::Buffers | Step::Repeat(_) => true,
        Step::Item | Step::FixedItem | Step::Key(_) | Step::Index(_) | Step::AnyKey => true,
        _ => false,
    };
    (0..path.steps.len()).take_while(|&at| is_typed(at)).count()
}

/// The path with `[*]` for each key, so that `seen['0']` and `seen['2']` are alike.
pub fn shape(mut path: Holder) -> Holder {
    path.steps.iter_mut().filter(|step| is_subscript(step)).for_each(|step| *step = Step::Item);
    path
}

pub fn is_subscript(step: &Step) -> bool {
    matches!(step, Step::Item | Step::FixedItem | Step::Key(_) | Step::Index(_))
}

/// The path up to its first collection, or to its first step that the user cannot type.
pub fn outer_container(path: &Holder) -> Holder {
    path.prefix(
        path.steps
            .iter()
            .take(typed_steps(path))
            .take_while(|step| !step.is_entry() && **step != Step::FixedItem)
            .count(),
    )
}

/// The container that grows. Format 1 did not record it, and there it is the outermost.
pub fn container(holding: &Holding) -> Option<Holder> {
    let path = holding.holder.as_ref()?;
    Some(holding.container.map_or_else(|| outer_container(path), |steps| path.prefix(steps as usize)))
}

/// Whether the container has entries, and is not a single value.
pub fn is_collection(holding: &Holding) -> bool {
    let steps = container(holding).map_or(0, |container| container.steps.len());
    holding.holder.as_ref().and_then(|path| path.steps.get(steps)).is_some_and(Step::is_entry)
}

/// Whether `path` leads into an entry of a container of this shape.
pub fn is_inside(path: &Holder, container: &Holder) -> bool {
    let steps = container.steps.len();
    path.steps.get(steps).is_some_and(Step::is_entry) && shape(path.prefix(steps)) == *container
}

/// The model or the collection that the memory is a part of, as something that the user can assign to.
pub fn whole(path: &Holder) -> Holder {
    path.prefix(path.steps.iter().take_while(|step| matches!(step, Step::Attribute(_))).count())
}

/// The variable that a path starts from. `self` alone says too little.
pub fn variable(path: &Holder) -> Holder {
    let is_self =
        matches!(&path.root, Root::Local { name, .. } | Root::Global { name, .. } if name == "self");
    path.prefix(usize::from(is_self))
}

/// The path as its own function would write it.
pub fn in_its_scope(path: &Holder) -> String {
    let root = match &path.root {
        Root::Local { name, .. } => Root::Global { module: None, name: name.clone() },
        Root::Unnamed { class, .. } => Root::Unnamed { function: None, class: class.clone() },
        Root::Slot { used_at, .. } => Root::Slot { function: None, used_at: used_at.clone() },
        other => other.clone(),
    };
    Holder { root, steps: path.steps.clone() }.to_string()
}

/// What the user would write to reach the memory.
pub fn expression(path: &Holder) -> String {
    in_its_scope(&path.prefix(typed_steps(path)))
}

/// The first path, with `[*]` for each key in which another of the same shape differs.
pub fn fold(paths: &[&Holder]) -> Option<Holder> {
    let mut folded = (*paths.first()?).clone();
    let first_shape = shape(folded.clone());
    for other in paths.iter().skip(1).filter(|&&other| shape(other.clone()) == first_shape) {
        let differing = folded.steps.iter_mut().zip(&other.steps).filter(|(ours, theirs)| ours != theirs);
        differing.for_each(|(ours, _)| *ours = Step::Item);
    }
    Some(folded)
}

/// One path for several, of which the first holds most. Where they lead to different parts of the same
/// entries, such as a model's weights and gradients, it is the path to what has those parts.
pub fn summary(paths: &[&Holder]) -> Option<Holder> {
    let folded = fold(paths)?;
    let has_parts = paths.iter().any(|path| path.steps.len() != folded.steps.len());
    let is_plain = typed_steps(&folded) == folded.steps.len();
    common(paths).filter(|common| has_parts && is_plain && common.passes(&Step::Item)).or(Some(folded))
}

/// The longest path that they all begin with.
pub fn common(paths: &[&Holder]) -> Option<Holder> {
    let first = paths.first().filter(|first| paths.iter().all(|path| path.root == first.root))?;
    let shared = |path: &&Holder| first.steps.iter().zip(&path.steps).take_while(|(a, b)| a == b).count();
    Some(first.prefix(paths.iter().map(shared).min()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(name: &str, steps: &[Step]) -> Holder {
        Holder { root: Root::Local { function: "main".into(), name: name.into() }, steps: steps.to_vec() }
    }

    fn attribute(name: &str) -> Step {
        Step::Attribute(name.into())
    }

    #[test]
    fn the_text_of_a_key_plays_no_part() {
        let log = path("log", &[Step::Key("'a -> b[*]'".into()), Step::Item, Step::Graph]);
        assert_eq!(outer_container(&log).to_string(), "main(): log['a -> b[*]']");
        assert_eq!(expression(&log), "log['a -> b[*]'][*]");
        let weight = path("self", &[attribute("model"), attribute("weight")]);
        assert_eq!(variable(&weight).to_string(), "main(): self.model");
    }

    #[test]
    fn like_paths_fold_and_unlike_ones_do_not() {
        let seen = |key: &str, last| path("seen", &[Step::Key(key.into()), last]);
        let folded =
            fold(&[&seen("'0'", Step::Item), &seen("'2'", Step::Item), &seen("'3'", attribute("bias"))]);
        assert_eq!(folded, Some(path("seen", &[Step::Item, Step::Item])));
        let weights = path("runs", &[Step::Item, attribute("net"), Step::Parameters]);
        let state = path("runs", &[Step::Item, attribute("opt"), attribute("state"), Step::Item]);
        assert_eq!(summary(&[&weights, &state]), Some(path("runs", &[Step::Item])));
        let (graph, plain) = (path("log", &[Step::Item, Step::Graph]), path("log", &[Step::Item]));
        assert_eq!(summary(&[&graph, &plain]), Some(graph.clone()));
        assert_eq!(common(&[&graph, &weights]), None);
    }
}
