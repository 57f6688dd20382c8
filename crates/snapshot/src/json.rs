//! Reads a snapshot that was saved as JSON, into the same records as a pickle.

use std::fmt;
use std::io::{BufReader, Read};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;

use super::SnapshotError;
use super::object::Object;
use super::records::{Container, Records, Shape};

/// Parses the JSON, and returns its outermost object.
pub fn parse(input: &mut dyn Read, records: &mut Records) -> Result<Object, SnapshotError> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, input));
    let mut reader = Reader { records, refusal: None };
    let root = reader.deserialize(&mut json).and_then(|root| json.end().map(|()| root));
    root.map_err(|error| match (reader.refusal, error.classify()) {
        (Some(refusal), _) => refusal,
        (None, Category::Io | Category::Eof) => std::io::Error::from(error).into(),
        (None, _) => SnapshotError::Json(error),
    })
}

struct Reader<'a> {
    records: &'a mut Records,
    /// Our own error, which is kept here because serde would turn it into text.
    refusal: Option<SnapshotError>,
}

impl Reader<'_> {
    fn checked<T, E: de::Error>(
        &mut self,
        work: impl FnOnce(&mut Records) -> Result<T, SnapshotError>,
    ) -> Result<T, E> {
        work(self.records).map_err(|refusal| E::custom(self.refusal.insert(refusal)))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = Object;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Object, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = Object;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Object, E> {
        Ok(Object::None)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Object, E> {
        Ok(Object::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Object, E> {
        Ok(Object::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Object, E> {
        Ok(Object::Int(number as i64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Object, E> {
        Ok(Object::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Object, E> {
        Ok(Object::text(text.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Object, A::Error> {
        let mut list = Container::new(Shape::List);
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.checked(|records| records.fill(&mut list, [item].into_iter()))?;
        }
        self.checked(|records| records.close(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Object, A::Error> {
        let mut dict = Container::new(Shape::Dict);
        while let Some(key) = entries.next_key_seed(&mut *self)? {
            let value = entries.next_value_seed(&mut *self)?;
            self.checked(|records| records.fill(&mut dict, [key, value].into_iter()))?;
        }
        self.checked(|records| records.close(dict))
    }
}
