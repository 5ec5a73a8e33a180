package transport

// OwnerOf returns the id of the user that owns a file, on systems that have such ids.
func OwnerOf(string) (uid int, known bool) { return 0, false }
