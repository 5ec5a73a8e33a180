package wrap_test

import (
	"testing"

	"github.com/goplugin/goplugin/wrap/testdata/exact"
)

func pointIntoAResult(given *exact.Shelf) exact.Parts {
	rows := []exact.Square{{Side: 1}, {Side: 2}, {Side: 3}}
	shelf := &exact.Shelf{Name: "name", ID: [4]byte{1, 2, 3, 4}, Rows: rows[1:]}
	if given.Name == "local" {
		return exact.Parts{Name: &shelf.Local, Shelf: shelf}
	}
	shelf.Current, given.Current = &shelf.Grid[1][0], &rows[2]
	return exact.Parts{Name: &shelf.Name, ID: shelf.ID[1:3], Line: rows[:2], Side: &rows[1].Side, Rows: &shelf.Rows, Shelf: shelf}
}

func TestResultsReferToPartsOfEachOther(t *testing.T) {
	s, given := launchScripted(t), new(exact.Shelf)
	parts := must(s.Point(given))(t)
	equal(t, "the results", parts, pointIntoAResult(new(exact.Shelf)))
	shelf := parts.Shelf
	for name, isOne := range map[string]bool{
		"a field":                parts.Name == &shelf.Name,
		"an array of bytes":      &parts.ID[0] == &shelf.ID[1],
		"slices that overlap":    &parts.Line[1] == &shelf.Rows[0],
		"a field of an element":  parts.Side == &shelf.Rows[0].Side,
		"a slice":                parts.Rows == &shelf.Rows,
		"a part of itself":       shelf.Current == &shelf.Grid[1][0],
		"a write to an argument": given.Current == &shelf.Rows[1],
	} {
		equal(t, "whether the memory is one, for "+name, isOne, true)
	}

	_, err := s.Point(&exact.Shelf{Name: "local"})
	wantError(t, err, "such as a field that is left out; return a copy")
}
