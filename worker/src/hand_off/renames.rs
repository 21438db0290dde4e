//! Noticing that a field of a state has been renamed.
//!
//! serde passes over the old name, and gives an `Option` or a field with a default no value, without an
//! error. So a state is saved again, and compared: a value that is gone beside a field that is new is a loss.

use std::collections::{BTreeMap, BTreeSet};

use ciborium::Value;
use serde::de::value::Error;
use serde::de::{DeserializeOwned, Error as _, Visitor};
use tine_shared::record;

use super::state::State;

/// `restored` is what has become of `saved`, and `declared` has its type's fields, if they are known.
/// `fits` says whether another state can be restored.
pub(crate) fn require_none(
    saved: &State,
    restored: &State,
    declared: &[&str],
    fits: &dyn Fn(&State) -> bool,
) -> Result<(), String> {
    if saved.0 == restored.0 {
        return Ok(());
    }
    let (Ok(before), Ok(after)) = (record::decode(&saved.0), record::decode(&restored.0)) else {
        return Ok(());
    };
    let mut suspects = BTreeSet::new();
    compare(&before, &after, declared, &mut suspects);
    // An alias may have taken the value and changed it. Then nonsense in its place is noticed.
    let is_ignored = |field: &str| {
        let mut spoilt = before.clone();
        spoil(&mut spoilt, field);
        State::encode(&spoilt).is_ok_and(|state| fits(&state))
    };
    match suspects.into_iter().take(SUSPECT_LIMIT).find(|(old, _)| is_ignored(old)) {
        None => Ok(()),
        Some((old, new)) => Err(format!(
            "field `{old}`: its value would be lost, and `{new}` is new and does not get it (if it has \
             been renamed, add #[serde(alias = {old:?})]; if not, remove one and add the other in two \
             reloads)"
        )),
    }
}

/// Each costs one more restore. A map whose keys are rewritten could have thousands.
const SUSPECT_LIMIT: usize = 16;

/// Finds each field that has had a value and is gone, with the name of one that is new beside it.
fn compare<'a>(
    before: &'a Value,
    after: &'a Value,
    declared: &[&'a str],
    suspects: &mut BTreeSet<(&'a str, &'a str)>,
) {
    let (old, new) = match (before, after) {
        (Value::Map(old), Value::Map(new)) => (old, new),
        (Value::Array(old), Value::Array(new)) => {
            return old.iter().zip(new).for_each(|(old, new)| compare(old, new, &[], suspects));
        }
        _ => return,
    };
    let encoded = |key: &Value| record::encode(key).unwrap_or_default();
    let mut added: BTreeMap<_, _> = new.iter().map(|entry| (encoded(&entry.0), entry)).collect();
    let mut gone = Vec::new();
    for (place, (key, value)) in old.iter().enumerate() {
        match (added.remove(&encoded(key)), key.as_text()) {
            (Some((_, kept)), _) => compare(value, kept, &[], suspects),
            (None, Some(name)) if !value.is_null() => gone.push((place, name, value)),
            (None, _) => {}
        }
    }
    gone.truncate(SUSPECT_LIMIT);
    // A new field that has got an old one's value has an alias for that.
    let mut unfilled = added.values().filter(|(_, new)| gone.iter().all(|(.., old)| *old != new));
    let unfilled = unfilled.find_map(|(key, _)| key.as_text());
    for (place, name, value) in gone {
        let has_moved = added.values().any(|(_, new)| new == value);
        let successor = unfilled.or_else(|| unwritten_at(place, old, new, declared));
        suspects.extend(successor.filter(|_| !has_moved).map(|successor| (name, successor)));
    }
}

/// A new field with `skip_serializing_if` shows only in the type: it stands where the old one stood.
fn unwritten_at<'a>(
    place: usize,
    old: &[(Value, Value)],
    new: &[(Value, Value)],
    declared: &[&'a str],
) -> Option<&'a str> {
    let position =
        |(key, _): &(Value, Value)| declared.iter().position(|field| Some(*field) == key.as_text());
    let start = old[..place].iter().rev().find_map(position).map_or(0, |before| before + 1);
    let end = old[place..].iter().find_map(position).unwrap_or(declared.len());
    let is_unwritten =
        |field: &&str| old.iter().chain(new).all(|(key, _)| key.as_text() != Some(field));
    declared.get(start..end)?.iter().copied().find(is_unwritten)
}

/// Gives each field called `name` a value that fits no type.
fn spoil(value: &mut Value, name: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| spoil(item, name)),
        Value::Map(entries) => {
            for (key, value) in entries {
                match key.as_text() == Some(name) {
                    true => *value = Value::Map(vec![(Value::Null, Value::Null)]),
                    false => spoil(value, name),
                }
            }
        }
        _ => {}
    }
}

/// The fields of a struct, in their order, as its `Deserialize` names them.
pub(crate) fn declared_fields<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut fields = &[][..];
    let _ = T::deserialize(FieldCatcher(&mut fields));
    fields
}

struct FieldCatcher<'a>(&'a mut &'static [&'static str]);

impl<'de> serde::Deserializer<'de> for FieldCatcher<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Serialize};

    use crate::{State, decode_whole};

    macro_rules! carts {
        ($($name:ident { $($fields:tt)* })+) => {$(
            #[derive(Serialize, Deserialize)]
            struct $name { items: u32, $($fields)* }
        )+};
    }

    carts! {
        Old { coupon: Option<u32> }
        Renamed { voucher: Option<u32> }
        RenamedWithDefault { #[serde(default)] voucher: u32 }
        RenamedUnwritten { #[serde(skip_serializing_if = "Option::is_none")] voucher: Option<u32> }
        Aliased { #[serde(alias = "coupon")] voucher: Option<u32>, note: Option<String> }
        AliasedAndChanged { #[serde(alias = "coupon", deserialize_with = "doubled")] voucher: u32 }
        Removed {}
        Added { coupon: Option<u32>, note: Option<String> }
    }

    fn doubled<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
        u32::deserialize(from).map(|number| 2 * number)
    }

    fn loses<T: Serialize + DeserializeOwned>(old: &impl Serialize) -> bool {
        let error = decode_whole::<T>(&State::encode(old).unwrap()).err();
        error.inspect(|error| assert!(error.to_string().contains("field `coupon`"))).is_some()
    }

    #[test]
    fn only_a_value_that_is_dropped_beside_a_new_field_is_a_loss() {
        let old = || Old { items: 1, coupon: Some(7) };
        assert!(loses::<Renamed>(&old()) && loses::<RenamedWithDefault>(&old()));
        assert!(loses::<RenamedUnwritten>(&old()));
        assert!(loses::<BTreeMap<u8, Vec<Renamed>>>(&BTreeMap::from([(1, [old()])])));

        assert!(!loses::<Renamed>(&Old { items: 1, coupon: None }));
        assert!(!loses::<Aliased>(&old()) && !loses::<AliasedAndChanged>(&old()));
        assert!(!loses::<Removed>(&old()) && !loses::<Added>(&old()));
    }
}
