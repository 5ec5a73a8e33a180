package runner

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"
)

func TestDigestForms(t *testing.T) {
	want, other := sha256.Sum256([]byte("plugin")), sha256.Sum256([]byte("other"))
	fill := strings.NewReplacer(
		"<hex>", hex.EncodeToString(want[:]), "<HEX>", strings.ToUpper(hex.EncodeToString(want[:])),
		"<other>", hex.EncodeToString(other[:]), "<base64>", base64.StdEncoding.EncodeToString(want[:]),
	).Replace
	for _, form := range []string{
		"<hex>", "<HEX>", "\uFEFF <hex>\r\n", "sha256:<hex>", "SHA256: <HEX>", "sha256-<base64>",
		"<hex>  bin/my plugin\n", "<hex> *plugin.exe\r\n", "<hex>  -", `\<hex>  a\\b`, "<hex>  blobs/<other>", "<hex>  caf\xe9",
		"SHA256 (a (1)) = <hex>", "SHA256 (<other>) = <hex>", "SHA2-256(plugin)= <hex>", "(stdin)= <hex>",
		"\r\nAlgorithm       Hash        Path\r\n---------       ----        ----\r\nSHA256          <HEX>       C:\\plugin.exe\r\n",
		"SHA256 hash of plugin.exe:\r\n<hex>\r\nCertUtil: -hashfile command completed successfully.\r\n",
	} {
		if got, err := parseDigest(fill(form)); err != nil || !bytes.Equal(got, want[:]) {
			t.Errorf("the form %q gave %x and the error %v, want %x", form, got, err, want)
		}
	}
	for form, words := range map[string]string{
		"": "64 hexadecimal", "sha256:": "64 hexadecimal", "<hex>0": "64 hexadecimal", "<hex><other>  sha512": "64 hexadecimal",
		"blake3:<hex>": "64 hexadecimal", "SHA3-256(plugin)= <hex>": "64 hexadecimal", "sha256-AAAA": "64 hexadecimal",
		"<hex>  a\n<other>  b\n": "only the line", "SHA256 (a) = <hex>\nSHA256 (b) = <other>": "only the line",
		"zh:<hex>": "a whole package", "h1:<base64>": "a whole package",
	} {
		if got, err := parseDigest(fill(form)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("the form %q gave %x and the error %v, want an error with %q", form, got, err, words)
		}
	}
}
