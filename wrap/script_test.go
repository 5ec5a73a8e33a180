package wrap_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
)

// scripted is served by a subprocess. The title of a document says what Edit does with it.
var scripted = subject{
	create: dialAndRequest,
	hold: func(value any) {
		if tally, ok := value.(interface{ Add() }); ok {
			tally.Add()
		} else {
			spareWrites[value.([]any)[0].(string)](value.([]any)[1])
		}
	},
	seal:  appendInTwo,
	point: pointIntoAResult,
	edit:  func(doc *exact.Doc) (*exact.Doc, error) { return edits[doc.Title](doc) },
}

var edits = map[string]func(*exact.Doc) (*exact.Doc, error){
	"messages": editMessages,
	"clear":    clearSpare,
	"reuse":    reuseSpare,
	"files":    editFiles,
	"words":    editWords,
	"stat": func(doc *exact.Doc) (*exact.Doc, error) {
		info, err := os.Stat(doc.Tags[0])
		return &exact.Doc{Info: info, Allowed: map[string]bool{"same": os.SameFile(info, doc.Info)}}, err
	},
}

func launchScripted(t *testing.T) exact.Subject {
	t.Helper()
	s, _ := goplugintest.Launch(t, exactplugin.SubjectSpec, goplugintest.Subprocess("scripted"))
	return s
}

func TestSameFile(t *testing.T) {
	s, dir := launchScripted(t), t.TempDir()
	file := filepath.Join(dir, "file")
	equal(t, "the error of WriteFile", os.WriteFile(file, []byte("text"), 0o600), nil)
	own := must(os.Stat(file))(t)
	for _, path := range []string{file, dir} {
		got, want := must(s.Edit(&exact.Doc{Title: "stat", Tags: []string{path}, Info: own}))(t), must(os.Stat(path))(t)
		equal(t, "whether the plugin takes the two for one", got.Allowed["same"], path == file)
		equal(t, "whether the host does", os.SameFile(got.Info, own), path == file)
		equal(t, "the information", fs.FormatFileInfo(got.Info), fs.FormatFileInfo(want))
		equal(t, "its system's part", got.Info.Sys(), want.Sys())
	}
}
