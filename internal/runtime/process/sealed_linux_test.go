//go:build !goplugin_portable

package process

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestOnlyTheSealedBytesDecide(t *testing.T) {
	const piece = 128 << 10
	pinned := make([]byte, 3*piece)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pinned)
	want := sha256.Sum256(pinned)
	flip := func(i int) []byte {
		changed := slices.Clone(pinned)
		changed[i] ^= 1
		return changed
	}
	check := func(original, sealed []byte) error {
		return verifyCopy(bytes.NewReader(original), bytes.NewReader(sealed), want[:], func() error { return nil })
	}
	if err := check(pinned, pinned); err != nil {
		t.Errorf("a true copy: %v", err)
	}
	for name, changed := range map[string][]byte{
		"the first byte":  flip(0),
		"the last byte":   flip(len(pinned) - 1),
		"a piece fewer":   pinned[:2*piece],
		"a zero more":     append(slices.Clone(pinned), 0),
		"pieces reversed": slices.Concat(pinned[2*piece:], pinned[piece:2*piece], pinned[:piece]),
		"nothing":         nil,
	} {
		if err := check(pinned, changed); !errors.Is(err, ErrChecksum) {
			t.Errorf("%s, in the copy: got %v, want a mismatch", name, err)
		}
		if err := check(changed, changed); !errors.Is(err, ErrChecksum) {
			t.Errorf("%s, in both: got %v, want a mismatch", name, err)
		}
		if err := check(changed, pinned); err != nil {
			t.Errorf("%s, in the original after it was copied: %v", name, err)
		}
	}
}
