//! Libraries that keep the user's tensors, and each one's own way to make it let go.

use vramtrace_capture::{Holder, Root, Step};

/// What on a holder's path shows that it is inside a library.
enum Sign {
    Root(Root),
    /// A global of the main script, or a variable of any function.
    Variable(&'static str),
    Attribute(&'static str),
    /// A reference with no name, from an object of this class.
    Inside(&'static str),
}

static REMEDIES: [(Sign, &str); 5] = [
    (
        Sign::Root(Root::AtExit),
        "atexit keeps each callback until the program ends; call atexit.unregister on it once it is not needed",
    ),
    (
        Sign::Inside("cycle"),
        "itertools.cycle keeps all that it has yielded; use a generator that does `while True: yield from loader`",
    ),
    (
        Sign::Variable("Out"),
        "IPython keeps each cell's value, in Out and in _N; run %reset -f out, then \
         get_ipython().user_ns_hidden.update(_='',__='',___=''), and end such cells with a semicolon",
    ),
    (
        Sign::Attribute("_predictions"),
        "Lightning keeps every prediction to return it; pass return_predictions=False to predict()",
    ),
    (
        Sign::Variable("all_preds"),
        "the Trainer joins every batch's logits on the device; set eval_accumulation_steps, or pass preprocess_logits_for_metrics",
    ),
];

/// For a holder whose container the user's own code does not store to.
pub fn remedy_for(path: &Holder) -> Option<&'static str> {
    let shows = |sign: &Sign| match sign {
        Sign::Root(root) => path.root == *root,
        Sign::Variable(word) => {
            matches!(&path.root, Root::Global { module: None, name } | Root::Local { name, .. } if name == word)
        }
        Sign::Attribute(name) => path.all_steps().any(|step| step.is_attribute(name)),
        Sign::Inside(name) => {
            path.all_steps().any(|step| matches!(step, Step::Inside(class) if class == name))
        }
    };
    REMEDIES.iter().find(|(sign, _)| shows(sign)).map(|&(_, remedy)| remedy)
}
