//! Copies what the interpreter knows of the program's source: its modules' files, and a notebook's cells.

use rustc_hash::FxHashMap;

use super::Reader;
use super::classes::Kind;
use super::heap::Heap;
use super::object::Object;
use super::roots::Roots;
use crate::python::sources::{Cell, Program};

pub fn read(reader: &mut Reader, roots: &Roots) -> Program {
    let main_stack = roots.stacks.first().into_iter().flatten().map(|frame| frame.code.file.clone());
    Program {
        module_files: roots.module_files().collect(),
        main_stack: main_stack.collect(),
        cells: cells(reader, roots).unwrap_or_default(),
        ..Program::default()
    }
}

/// IPython has each cell's text in `In`, by number, and gives it to `linecache` under the name of the cell's code.
fn cells(reader: &mut Reader, roots: &Roots) -> Option<Vec<Cell>> {
    let inputs = roots.loaded(reader, c"__main__", c"In")?;
    let numbered = list(reader, inputs).into_iter().map(|text| text.text().trim().to_owned()).zip(0..);
    let numbers: FxHashMap<String, usize> = numbered.collect();
    let cache = roots.loaded(reader, c"linecache", c"cache")?;
    let cell = |(path, entry): (Object, Object)| {
        // An entry is a size, a time that is `None` if there is no file, the lines, and a name.
        let mut fields = entry.items().flatten().skip(1);
        fields.next().filter(|&time| reader.classes.name(time) == "NoneType")?;
        let text: String = list(reader, fields.next()?).into_iter().map(Object::text).collect();
        Some(Cell { path: path.text(), number: *numbers.get(text.trim())?, text })
    };
    Some(cache.entries().filter_map(cell).collect())
}

fn list(reader: &mut Reader, list: Object) -> Vec<Object> {
    let (class, mut items) = (reader.classes.of(list), Vec::new());
    if class.kind == Kind::Collection && class.is_exact {
        Heap::referents(reader, list, |_, item| items.push(item));
    }
    // The collector is shown a list's last item first.
    items.reverse();
    items
}
