package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// maxAnswer bounds the line that is read.
const maxAnswer = 1024

var errNoTerminal = fmt.Errorf("%w, since there is no terminal to ask on; run the command on one", ErrNotApproved)

// Prompt returns an [Installer.Approve] that shows a package on out, and reads the user's answer
// from in. If in is a file that is no terminal, such as a pipe, the package is refused.
func Prompt(in io.Reader, out io.Writer) func(context.Context, Package) (bool, error) {
	return func(ctx context.Context, p Package) (bool, error) {
		if _, err := fmt.Fprintln(out, p); err != nil {
			return false, err
		}
		if file, isFile := in.(*os.File); isFile && !term.IsTerminal(int(file.Fd())) {
			return false, errNoTerminal
		}
		if _, err := fmt.Fprint(out, "Approve? [y/N] "); err != nil {
			return false, err
		}
		// A read cannot be cancelled, so it is left behind if ctx ends first.
		answer := make(chan string, 1)
		go func() { answer <- readLine(in) }()
		select {
		case text := <-answer:
			return strings.EqualFold(text, "y") || strings.EqualFold(text, "yes"), nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// readLine reads no further than the line, since what follows answers the next question. An error
// counts as no answer.
func readLine(in io.Reader) string {
	var line []byte
	for next := make([]byte, 1); next[0] != '\n' && len(line) < maxAnswer; {
		if _, err := io.ReadFull(in, next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return ""
		}
		line = append(line, next[0])
	}
	return strings.TrimSpace(string(line))
}
