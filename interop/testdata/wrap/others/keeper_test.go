package others_test

import (
	"context"
	"testing"

	"gocloud.dev/gcerrors"
	"gocloud.dev/secrets"
	"gocloud.dev/secrets/driver"
	"gocloud.dev/secrets/drivertest"
	"gocloud.dev/secrets/localsecrets"

	"example.com/others/othersplugin"
)

// keeper makes a driver of gocloud's local keeper, whose own driver is not exported.
type keeper struct{ *secrets.Keeper }

func (k keeper) Encrypt(ctx context.Context, plaintext []byte, opts *driver.EncryptOptions) ([]byte, error) {
	return k.EncryptWithOptions(ctx, plaintext, &secrets.EncryptOptions{BeforeEncrypt: opts.BeforeEncrypt})
}

func (k keeper) Decrypt(ctx context.Context, ciphertext []byte, opts *driver.DecryptOptions) ([]byte, error) {
	return k.DecryptWithOptions(ctx, ciphertext, &secrets.DecryptOptions{BeforeDecrypt: opts.BeforeDecrypt})
}

func (keeper) ErrorAs(error, any) bool                { return false }
func (keeper) ErrorCode(err error) gcerrors.ErrorCode { return gcerrors.Code(err) }

func serveKeeper() {
	key, err := localsecrets.NewRandomKey()
	if err != nil {
		panic(err)
	}
	othersplugin.ServeKeeper(keeper{localsecrets.NewKeeper(key)})
}

type keepers struct{ t *testing.T }

func (k keepers) MakeDriver(context.Context) (driver.Keeper, driver.Keeper, error) {
	return launch(k.t, othersplugin.KeeperSpec, "keeper"), launch(k.t, othersplugin.KeeperSpec, "keeper"), nil
}

func (keepers) Close() {}

// The suite skips its tests of callbacks without the flag -record.
func TestGocloud(t *testing.T) {
	harness := func(_ context.Context, t *testing.T) (drivertest.Harness, error) { return keepers{t}, nil }
	drivertest.RunConformanceTests(t, harness, nil)
}
