// Package manifest reads goplugin.json, in which a package says what it is and what it needs.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/goplugin/goplugin/internal/plaintext"
)

const (
	// FileName is the manifest's name, at the top of a package.
	FileName = "goplugin.json"
	maxSize  = 1 << 20
)

// Manifest is the content of a goplugin.json that has been checked.
type Manifest struct {
	Description string `json:"description,omitempty"`
	// Services and Protocols are empty if the package does not say what it serves.
	Services  []string `json:"services,omitempty"`
	Protocols []int    `json:"protocols,omitempty"`
	// Runtime is an interpreter's name, perhaps with a constraint, as in "python >= 3.11".
	Runtime string `json:"runtime,omitempty"`
	Needs   Needs  `json:"needs,omitzero"`
	// Config is a JSON Schema, or is nil.
	Config json.RawMessage `json:"config,omitempty"`
}

// Read returns the manifest in a package's directory, or nil if there is none. It passes over a
// field that it does not know, which a later release may have added, unless that is a need.
func Read(dir string) (*Manifest, error) { return read(dir, false) }

// Check is [Read] for the package's author. It refuses every field that it does not know.
func Check(dir string) (*Manifest, error) { return read(dir, true) }

func read(dir string, strict bool) (*Manifest, error) {
	path := filepath.Join(dir, FileName)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, plaintext.Error(err)
	}
	defer file.Close() //nolint:errcheck // The file is only read.
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, plaintext.Error(err)
	}
	if len(data) > maxSize {
		return nil, plaintext.Error(fmt.Errorf("%s is over the limit of %d MiB", path, maxSize>>20))
	}
	m, err := parse(plaintext.Decode(data), strict)
	if err != nil {
		return nil, plaintext.Error(fmt.Errorf("%s:%w", path, err))
	}
	return m, nil
}

// Format returns the text of a goplugin.json.
func (m *Manifest) Format() []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(m) // Config has been checked, and no other field can fail.
	return text.Bytes()
}

// Serves reports whether the package may serve one of some services. It may if it names none.
func (m *Manifest) Serves(services []string) bool {
	isServed := func(service string) bool { return slices.Contains(m.Services, service) }
	return m == nil || len(m.Services) == 0 || slices.ContainsFunc(services, isServed)
}
