package runner

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// digestForms are the ways in which tools print a SHA-256. Each is a whole text with the digits at
// HEX, so that neither a file's name nor the digest of another algorithm can be taken for them.
var digestForms = []string{
	`(?:sha-?256[:=] *)?HEX`,                           // Alone, or as in a lock file or an OCI manifest.
	`\\?HEX[ \t].*`,                                    // sha256sum and shasum, which add the backslash if the name has one.
	`\\?(?:sha2?-?256 ?\(.*\)|\(stdin\)) ?= HEX`,       // sha256sum --tag, BSD's sha256 and openssl dgst.
	`(?:algorithm\s+hash\s+path[-\s]+)?sha256 +HEX .*`, // PowerShell's Get-FileHash.
	`sha256 .*\s+HEX\s+certutil: .*`,                   // certutil -hashfile.
}

// parseDigest reads the argument of WithSHA256.
func parseDigest(text string) ([]byte, error) {
	trimmed := strings.TrimSpace(string(plaintext.Decode([]byte(text))))
	if sum, err := hex.DecodeString(trimmed); err == nil && len(sum) == sha256.Size {
		return sum, nil // The usual form needs no regular expression to be compiled.
	}
	for _, form := range digestForms {
		pattern := regexp.MustCompile(`(?i)^` + strings.Replace(form, "HEX", `([0-9a-f]{64})`, 1) + `$`)
		if match := pattern.FindStringSubmatch(trimmed); match != nil {
			return hex.DecodeString(match[1])
		}
	}
	if encoded, ok := strings.CutPrefix(trimmed, "sha256-"); ok { // Nix and Bazel use this form of Subresource Integrity.
		if sum, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(sum) == sha256.Size {
			return sum, nil
		}
	}
	var hint string
	switch {
	case strings.HasPrefix(trimmed, "h1:"), strings.HasPrefix(trimmed, "zh:"):
		hint = "; this hash covers a whole package, and not the plugin's file"
	case strings.Contains(trimmed, "\n"):
		hint = "; pass only the line for the plugin's file"
	}
	return nil, fmt.Errorf("WithSHA256(%.200q): want 64 hexadecimal digits: alone, after \"sha256:\", or in a line from sha256sum%s", text, hint)
}
