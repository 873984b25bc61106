pub fn all() -> Vec<crate::Case> {
    Vec::new()
}
