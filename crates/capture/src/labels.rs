//! Owner labels that differ only in their numbers, such as a scope for each request.

use super::{Capture, OwnerId};

/// This many labels of one pattern, such as `request-*`, are recorded as they are. Past that, the pattern is
/// recorded and shown for them all.
pub const MOST_NUMBERED: usize = 16;

/// A label's pattern: `request-*/reply` for `request-17/reply` or `request-9f3c/reply`.
pub fn without_numbers(label: &str) -> String {
    let mut form = String::new();
    for part in label.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let word = part.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        let is_id = word.len() >= 4
            && word.bytes().all(|it| it.is_ascii_hexdigit())
            && word.bytes().any(|it| it.is_ascii_digit());
        for (at, c) in part.char_indices() {
            if !(c.is_ascii_digit() || is_id && at < word.len()) {
                form.push(c);
            } else if !form.ends_with('*') {
                form.push('*');
            }
        }
    }
    form
}

impl Capture {
    /// Maps each owner to the owner that is its pattern, or to itself if no pattern was recorded.
    pub fn folded_owners(&self) -> Vec<OwnerId> {
        let all = || (0..).map(OwnerId).zip(&self.owners);
        let forms: std::collections::HashMap<&str, OwnerId> =
            all().filter(|(_, label)| label.contains('*')).map(|(id, label)| (label.as_str(), id)).collect();
        all().map(|(id, label)| forms.get(without_numbers(label).as_str()).copied().unwrap_or(id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_ids_fold_and_words_do_not() {
        assert_eq!(without_numbers("epoch 12/layer3.fc"), "epoch */layer*.fc");
        assert_eq!(without_numbers("job-9f3c77ab-0e1d/décodé"), "job-*-*/décodé");
        assert_eq!(without_numbers("face/decade"), "face/decade");
    }
}
