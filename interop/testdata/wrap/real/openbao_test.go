package real_test

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/openbao/openbao/sdk/v2/database/dbplugin/v5"
	dbtesting "github.com/openbao/openbao/sdk/v2/database/dbplugin/v5/testing"

	"example.com/real/realplugin"

	"github.com/goplugin/goplugin/goplugintest"
)

// accounts has the password of each user.
type accounts map[string]string

func (accounts) Type() (string, error) { return "accounts", nil }
func (accounts) Close() error          { return nil }

func (accounts) Initialize(_ context.Context, req dbplugin.InitializeRequest) (dbplugin.InitializeResponse, error) {
	resp := dbplugin.InitializeResponse{Config: req.Config}
	resp.SetSupportedCredentialTypes([]dbplugin.CredentialType{dbplugin.CredentialTypePassword})
	return resp, nil
}

func (a accounts) NewUser(_ context.Context, req dbplugin.NewUserRequest) (dbplugin.NewUserResponse, error) {
	name := fmt.Sprint(req.UsernameConfig.RoleName, req.Expiration.Year())
	a[name] = req.Password
	return dbplugin.NewUserResponse{Username: name}, nil
}

func (a accounts) UpdateUser(_ context.Context, req dbplugin.UpdateUserRequest) (resp dbplugin.UpdateUserResponse, _ error) {
	if a[req.Username] == req.Password.NewPassword || req.Expiration != nil {
		return resp, fmt.Errorf("%s already has that password", req.Username)
	}
	a[req.Username] = req.Password.NewPassword
	return resp, nil
}

func (a accounts) DeleteUser(_ context.Context, req dbplugin.DeleteUserRequest) (resp dbplugin.DeleteUserResponse, _ error) {
	delete(a, req.Username)
	return resp, nil
}

func TestOpenBao(t *testing.T) {
	db, _ := goplugintest.Launch(t, realplugin.DatabaseSpec, goplugintest.Subprocess("database"))
	config := func() map[string]any {
		return map[string]any{"url": "db", "port": json.Number("5432"), "idle": 2, "tls": map[string]any{"hosts": []any{"a"}}}
	}
	given, want := config(), config()
	want[dbplugin.SupportedCredentialTypesKey] = []any{"password"}
	resp := dbtesting.AssertInitialize(t, db, dbplugin.InitializeRequest{Config: given})
	if !reflect.DeepEqual(resp.Config, want) || !reflect.DeepEqual(given, want) {
		t.Errorf("the result is %#v and the argument %#v; want both to be %#v", resp.Config, given, want)
	}
	user := dbtesting.AssertNewUser(t, db, dbplugin.NewUserRequest{
		UsernameConfig: dbplugin.UsernameMetadata{RoleName: "reader"}, Password: "first", Expiration: time.Date(2040, 6, 1, 0, 0, 0, 0, time.Local),
	})
	update := dbplugin.UpdateUserRequest{Username: user.Username, Password: &dbplugin.ChangePassword{NewPassword: "second"}}
	dbtesting.AssertUpdateUser(t, db, update)
	if _, err := db.UpdateUser(t.Context(), update); err == nil || err.Error() != "reader2040 already has that password" {
		t.Errorf("the same update again returned %v, want the method's own error", err)
	}
	dbtesting.AssertDeleteUser(t, db, dbplugin.DeleteUserRequest{Username: user.Username})
	dbtesting.AssertClose(t, db)
}
