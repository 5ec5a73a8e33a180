package convert

import (
	"io/fs"
	"reflect"
	"slices"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// fileForm has the fields of the message for an [fs.FileInfo].
type fileForm struct {
	Name    string
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
	// IsDir is a pointer so that no value has an empty message, which is nil.
	IsDir *bool
	Sys   any
}

func (c *Compiler) fileInfoBody(field protoreflect.FieldDescriptor) (*body, error) {
	values := c.choiceOf(reflect.TypeFor[any](), field.Message().Fields().ByName("sys"))
	omitsSys := slices.Contains(c.Omit, OmitSys)
	crosses := func(sys any) bool { return sys == nil || values.nameOf(reflect.TypeOf(sys)) != "" }
	describe := func(_ *Call, info fs.FileInfo) *fileForm {
		form := &fileForm{
			Name: info.Name(), Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime(), IsDir: new(info.IsDir()),
		}
		if sys := info.Sys(); !omitsSys && crosses(sys) {
			form.Sys = sys
		}
		return form
	}
	fields, err := standIn(c, field, describe, func(_ *Call, form *fileForm) fs.FileInfo { return fileInfo{form} })
	if err != nil || omitsSys {
		return fields, err
	}
	encode := func(e *encoder, value reflect.Value, at place) error {
		if info, ok := value.Interface().(fs.FileInfo); ok && !crosses(info.Sys()) {
			if err := e.noteSys(info, sysPlace(at)); err != nil {
				return err
			}
		}
		return fields.encode(e, value, at)
	}
	decode := func(d *decoder, data []byte, value reflect.Value, at place) error {
		err := fields.decode(d, data, value, at)
		n := d.notes[sysPlace(at)]
		if n == nil || err != nil {
			return err
		}
		info, err := withSys(value.Interface().(fileInfo).form, n)
		if err == nil {
			value.Set(reflect.ValueOf(info))
		}
		return err
	}
	return &body{encode: encode, decode: decode}, nil
}

type fileInfo struct{ form *fileForm }

func (f fileInfo) Name() string       { return f.form.Name }
func (f fileInfo) Size() int64        { return f.form.Size }
func (f fileInfo) Mode() fs.FileMode  { return f.form.Mode }
func (f fileInfo) ModTime() time.Time { return f.form.ModTime }
func (f fileInfo) Sys() any           { return f.form.Sys }
func (f fileInfo) String() string     { return fs.FormatFileInfo(f) }

func (f fileInfo) IsDir() bool {
	if f.form.IsDir == nil {
		return f.form.Mode.IsDir()
	}
	return *f.form.IsDir
}

// entryForm has the fields of the message for an [fs.DirEntry].
type entryForm struct {
	Name      string
	IsDir     *bool
	Type      fs.FileMode
	Info      fs.FileInfo
	InfoError error
}

func (c *Compiler) dirEntryBody(field protoreflect.FieldDescriptor) (*body, error) {
	describe := func(_ *Call, entry fs.DirEntry) *entryForm {
		form := &entryForm{Name: entry.Name(), IsDir: new(entry.IsDir()), Type: entry.Type()}
		info, err := entry.Info()
		if err != nil {
			form.InfoError = err
		} else {
			form.Info = info
		}
		return form
	}
	return standIn(c, field, describe, func(_ *Call, form *entryForm) fs.DirEntry { return dirEntry{form} })
}

type dirEntry struct{ form *entryForm }

func (e dirEntry) Name() string               { return e.form.Name }
func (e dirEntry) Type() fs.FileMode          { return e.form.Type }
func (e dirEntry) Info() (fs.FileInfo, error) { return e.form.Info, e.form.InfoError }
func (e dirEntry) String() string             { return fs.FormatDirEntry(e) }

func (e dirEntry) IsDir() bool {
	if e.form.IsDir == nil {
		return e.form.Type.IsDir()
	}
	return *e.form.IsDir
}
