//! Numbers as people read them.

/// Three significant figures, in powers of 1,024: `512 B`, `6.76 MiB`, `203 MiB`.
pub fn size(bytes: u64) -> String {
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let (mut value, mut unit) = (bytes as f64 / 1024.0, 0);
    while value >= 1023.5 {
        (value, unit) = (value / 1024.0, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][unit])
}

/// `1 block`, `12,000 blocks`.
pub fn counted(count: u64, noun: &str) -> String {
    let digits = count.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{text} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_three_figures() {
        let sizes = [0, 1023, 1024, 7_088_128, 212_643_840, (1 << 20) - 1, 10_485_000, u64::MAX].map(size);
        assert_eq!(
            sizes,
            ["0 B", "1023 B", "1.00 KiB", "6.76 MiB", "203 MiB", "1.00 MiB", "10.0 MiB", "16.0 EiB"]
        );
        assert_eq!([counted(1, "step"), counted(1_024, "process")], ["1 step", "1,024 processes"]);
    }
}
