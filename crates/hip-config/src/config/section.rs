//! Reading TOML tables so that every error has its file, line and key.

use std::net::SocketAddr;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use toml_edit::{Document, Item, TableLike, Value};

use super::values::Parsed;

/// Boxed, since each of the parser's many `?` would otherwise have code to copy it.
pub type ConfigError = Box<Mistake>;

/// A mistake in the config file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{file}:{line}: {}{message}", key.as_ref().map_or_else(String::new, |key| format!("{key}: ")))]
pub struct Mistake {
    pub file: String,
    pub line: usize,
    pub key: Option<String>,
    pub message: String,
}

type Result<T> = std::result::Result<T, ConfigError>;
type Span = Option<Range<usize>>;

#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) text: &'a str,
    pub(super) path: &'a Path,
}

impl<'a> Source<'a> {
    pub(super) fn parse(self) -> Result<Document<&'a str>> {
        Document::parse(self.text).map_err(|error| {
            let line = self.text.lines().nth(self.line(error.span()) - 1).unwrap_or_default();
            // Anything else before an `=` may be part of a token.
            let is_key = |key: &&str| {
                key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
            };
            let key =
                line.split_once('=').map(|(key, _)| key.trim()).filter(is_key).map(str::to_owned);
            // These come with text that is pasted from a web page, and look like the plain ones.
            let hint = line.chars().find_map(|letter| match letter {
                '“' | '”' | '‘' | '’' => Some("; use straight quotes"),
                _ if letter.is_whitespace() && !letter.is_ascii() => {
                    Some("; the line has a no-break or other special space")
                }
                _ => None,
            });
            let (cause, hint) = (error.message().trim_end(), hint.unwrap_or_default());
            self.error(error.span(), key, format!("not valid TOML: {cause}{hint}"))
        })
    }

    fn line(self, span: Span) -> usize {
        let before = self.text.bytes().take(span.map_or(0, |span| span.start));
        1 + before.filter(|&byte| byte == b'\n').count()
    }

    fn error(self, span: Span, key: Option<String>, message: String) -> ConfigError {
        let file = self.path.display().to_string();
        Box::new(Mistake { file, line: self.line(span), key, message })
    }
}

/// A table whose keys are all known.
pub(super) struct Section<'a> {
    source: Source<'a>,
    name: &'static str,
    table: &'a dyn TableLike,
    span: Span,
}

impl<'a> Section<'a> {
    /// Refuses any key that is not one of `keys`.
    pub(super) fn new(
        source: Source<'a>,
        name: &'static str,
        table: &'a dyn TableLike,
        span: Span,
        keys: &[&str],
    ) -> Result<Self> {
        let section = Self { source, name, table, span };
        for (position, (key, _)) in table.iter().enumerate() {
            let message = if !keys.iter().any(|known| known.eq_ignore_ascii_case(key)) {
                let place = if name.is_empty() { "at the top" } else { "in this table" };
                format!("unknown key; the keys {place} are {}", keys.join(", "))
            } else if table
                .iter()
                .take(position)
                .any(|(earlier, _)| earlier.eq_ignore_ascii_case(key))
            {
                "given twice, in different case".to_owned()
            } else {
                continue;
            };
            return Err(section.error_at(
                table.key(key).and_then(|key| key.span()),
                &key.escape_debug().to_string(),
                message,
            ));
        }
        Ok(section)
    }

    pub(super) fn get<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Value) -> Parsed<T>,
    ) -> Result<Option<T>> {
        self.value(key)?.map(read).transpose().map_err(|message| self.error(key, message))
    }

    pub(super) fn value(&self, key: &str) -> Result<Option<&'a Value>> {
        let mistake = || self.error(key, "expected a value, not a table".into());
        self.item(key).map(|item| item.as_value().ok_or_else(mistake)).transpose()
    }

    /// Leaves the default in `field` if the key is absent.
    pub(super) fn set<T>(
        &self,
        key: &str,
        field: &mut T,
        read: impl FnOnce(&Value) -> Parsed<T>,
    ) -> Result<()> {
        if let Some(value) = self.get(key, read)? {
            *field = value;
        }
        Ok(())
    }

    pub(super) fn require<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Value) -> Parsed<T>,
    ) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| self.error(key, "this key is required".into()))
    }

    /// Like [`Section::set`] for a list of strings. A lone string is a list of one.
    pub(super) fn set_list<T: PartialEq>(
        &self,
        key: &str,
        field: &mut Vec<T>,
        lengths: RangeInclusive<usize>,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<()> {
        let Some(values) = self.list(key, lengths)? else { return Ok(()) };
        field.clear();
        for value in values {
            let entry = string(value)
                .and_then(&parse)
                .map_err(|message| self.error_at(value.span(), key, message))?;
            if !field.contains(&entry) {
                field.push(entry);
            }
        }
        Ok(())
    }

    fn list(&self, key: &str, lengths: RangeInclusive<usize>) -> Result<Option<Vec<&'a Value>>> {
        let values: Vec<&Value> = match self.item(key) {
            None => return Ok(None),
            Some(Item::Value(Value::Array(array))) => array.iter().collect(),
            Some(Item::Value(lone)) => vec![lone],
            Some(_) => return Err(self.error(key, "expected a list, not a table".into())),
        };
        if !lengths.contains(&values.len()) {
            let message = format!("needs {} to {} entries", lengths.start(), lengths.end());
            return Err(self.error(key, message));
        }
        Ok(Some(values))
    }

    pub(super) fn table(&self, key: &'static str, keys: &[&str]) -> Result<Option<Self>> {
        let Some(item) = self.item(key) else { return Ok(None) };
        let table = item
            .as_table_like()
            .ok_or_else(|| self.error(key, format!("expected a table: write [{key}]")))?;
        Self::new(self.source, key, table, item.span(), keys).map(Some)
    }

    /// A table whose keys are the user's own, and so keep their case.
    pub(super) fn map<T>(
        &self,
        key: &str,
        read: impl Fn(&str, &Value) -> Parsed<T>,
    ) -> Result<Vec<(String, T)>> {
        let Some(item) = self.item(key) else { return Ok(Vec::new()) };
        let table = item
            .as_table_like()
            .ok_or_else(|| self.error(key, format!("expected a table: write [{key}]")))?;
        let entry = |(name, item): (&str, &Item)| {
            let value = item
                .as_value()
                .ok_or_else(|| "expected a value; a name with a dot needs quotes".to_owned());
            let place = table.key(name).and_then(|name| name.span());
            let error =
                |message| self.error_at(place, &format!("{key}.{}", name.escape_debug()), message);
            Ok((name.to_owned(), value.and_then(|value| read(name, value)).map_err(error)?))
        };
        table.iter().map(entry).collect()
    }

    pub(super) fn tables(&self, key: &'static str, keys: &[&str]) -> Result<Vec<Self>> {
        let mistake =
            || self.error(key, format!("expected a list of tables: write [[{key}]] above each"));
        let section = |table, span| Self::new(self.source, key, table, span, keys);
        match self.item(key) {
            None => Ok(Vec::new()),
            Some(Item::ArrayOfTables(tables)) => {
                tables.iter().map(|table| section(table, table.span())).collect()
            }
            Some(Item::Value(Value::Array(values))) => values
                .iter()
                .map(|value| section(value.as_inline_table().ok_or_else(mistake)?, value.span()))
                .collect(),
            Some(_) => Err(mistake()),
        }
    }

    pub(super) fn line(&self, key: &str) -> usize {
        self.source.line(self.span_of(key))
    }

    pub(super) fn error(&self, key: &str, message: String) -> ConfigError {
        self.error_at(self.span_of(key), key, message)
    }

    fn error_at(&self, span: Span, key: &str, message: String) -> ConfigError {
        let key =
            if self.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.name) };
        self.source.error(span, Some(key), message)
    }

    fn span_of(&self, key: &str) -> Span {
        self.item(key).and_then(Item::span).or(self.span.clone())
    }

    fn item(&self, key: &str) -> Option<&'a Item> {
        self.table
            .iter()
            .find(|(written, _)| written.eq_ignore_ascii_case(key))
            .map(|(_, item)| item)
    }
}

pub(super) fn string(value: &Value) -> Parsed<&str> {
    value
        .as_str()
        .ok_or_else(|| format!("expected a string in quotes, not this {}", value.type_name()))
}

pub(super) fn number_or_string(value: &Value) -> Parsed<String> {
    value.as_integer().map_or_else(|| string(value).map(str::to_owned), |n| Ok(n.to_string()))
}

/// Reads a string with `parse`.
pub(super) fn parsed<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&Value) -> Parsed<T> {
    move |value| parse(string(value)?)
}

pub(super) fn boolean(value: &Value) -> Parsed<bool> {
    value.as_bool().ok_or_else(|| "the choices are true and false, without quotes".into())
}

pub(super) fn integer<T>(value: &Value, range: RangeInclusive<T>) -> Parsed<T>
where
    T: TryFrom<i64> + PartialOrd + std::fmt::Display,
{
    let number = value
        .as_integer()
        .and_then(|number| T::try_from(number).ok())
        .filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!("expected a whole number from {} to {}, without quotes", range.start(), range.end())
    })
}

pub(super) fn file_path(value: &Value, config_path: &Path) -> Parsed<PathBuf> {
    let text = Some(string(value)?).filter(|text| !text.trim().is_empty() && !text.contains('\0'));
    Ok(config_path
        .parent()
        .unwrap_or(Path::new(""))
        .join(text.ok_or("expected the path of a file")?))
}

pub(super) fn listener(value: &Value, usual_port: u16) -> Parsed<SocketAddr> {
    let text = string(value)?.trim();
    let address =
        text.to_ascii_lowercase().replace("localhost:", "127.0.0.1:").parse::<SocketAddr>().ok();
    let address = address.filter(|address| address.port() != 0);
    address.ok_or_else(|| {
        format!("{text:?} is not an IP address with a port, such as 127.0.0.1:{usual_port}")
    })
}

/// Reads line by line, so that a syntax error does not hide the key. A broken value reads as false.
pub(super) fn top_value(text: &str, key: &str) -> Option<Value> {
    let top = text.lines().take_while(|line| !line.trim_start().starts_with('['));
    top.filter_map(|line| line.split_once('=')).find_map(|(written, value)| {
        let is_meant = written.trim().trim_matches(['"', '\'']).eq_ignore_ascii_case(key);
        let line = format!("key ={value}");
        let read = || Document::parse(&*line).ok()?.get("key")?.as_value().cloned();
        is_meant.then(|| read().unwrap_or(false.into()))
    })
}
