//go:build !goplugin_portable

package process

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// newMemoryFile returns an empty file in memory, which can be sealed and run.
func newMemoryFile(path string) (*os.File, error) {
	const (
		flags   = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
		maxName = 249
	)
	name := filepath.Base(path)
	name = name[:min(len(name), maxName)]
	fd, err := unix.MemfdCreate(name, flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // Before Linux 6.3, every memory file is executable.
		fd, err = unix.MemfdCreate(name, flags)
	}
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// fillAndSeal copies a file into a memory file, which nothing can change afterwards.
func fillAndSeal(memory, file *os.File) error {
	const seals = unix.F_SEAL_WRITE | unix.F_SEAL_GROW | unix.F_SEAL_SHRINK | unix.F_SEAL_SEAL
	// sendfile spares a pass through this process. The plain copy does whatever sendfile leaves,
	// and reports a failure.
	var offset int64
	for more := true; more; {
		n, _ := unix.Sendfile(int(memory.Fd()), int(file.Fd()), &offset, 1<<30)
		more = n > 0
	}
	if _, err := io.Copy(memory, io.NewSectionReader(file, offset, math.MaxInt64-offset)); err != nil {
		return err
	}
	_, err := unix.FcntlInt(memory.Fd(), unix.F_ADD_SEALS, seals)
	return err
}

// verifyCopy calls fill, which copies original to sealed and seals that, and checks the SHA-256 of
// what is then in sealed.
//
// Hashing takes longer than copying, and must not begin on the copy before the seal. So the
// original is hashed meanwhile, and a fingerprint, which is several times faster than SHA-256,
// shows that the sealed bytes are those that were hashed. Failing that, the copy is hashed itself.
func verifyCopy(original, sealed io.ReaderAt, want []byte, fill func() error) error {
	var hashed, copied []byte
	hash, key := sha256.New(), make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	done := wait.Go(func() { hashed = fingerprint(key, io.TeeReader(whole(original), hash)) })
	err := fill()
	if err == nil {
		copied = fingerprint(key, whole(sealed))
	}
	<-done
	if err != nil {
		return err
	}
	if copied != nil && bytes.Equal(copied, hashed) && bytes.Equal(hash.Sum(nil), want) {
		return nil
	}
	return verify(whole(sealed), want)
}

// fingerprint returns the GMAC of each piece of content, or nil on any failure. While the key and
// the result stay secret, nobody can make two contents that have the same fingerprint, except by a
// chance below 2^-110. No result is ever disclosed, so the nonce need not vary.
func fingerprint(key []byte, content io.Reader) (tags []byte) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		return nil // GODEBUG=fips140=only forbids it.
	}
	nonce, piece := make([]byte, gcm.NonceSize()), make([]byte, 128<<10)
	for {
		n, err := io.ReadFull(content, piece)
		tags = slices.Grow(tags, gcm.Overhead()) // Seal would copy all the tags for each new one.
		tags = gcm.Seal(tags, nonce, nil, piece[:n])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return tags
		} else if err != nil {
			return nil
		}
	}
}

func whole(file io.ReaderAt) io.Reader { return io.NewSectionReader(file, 0, math.MaxInt64) }
