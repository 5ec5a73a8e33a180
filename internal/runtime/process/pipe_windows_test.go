package process

import (
	"bytes"
	"testing"
	"time"
)

// Detach, and the end of a child whose pipe something else holds, depend on this.
func TestDrainEndsWhileTheWriterIsOpen(t *testing.T) {
	r, w, err := NewOutputPipe()
	if err != nil {
		t.Fatal(err)
	}
	defer closeAll(r, w)
	// Nothing reads yet, so this returns only if the pipe can hold the burst.
	burst := bytes.Repeat([]byte("x"), 15<<10)
	if _, err := w.Write(burst); err != nil {
		t.Fatal(err)
	}
	if err := r.SetReadDeadline(time.Now()); err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	if Drain(&got, r); got.Len() != len(burst) {
		t.Errorf("Drain copied %d bytes, want %d", got.Len(), len(burst))
	}
}
