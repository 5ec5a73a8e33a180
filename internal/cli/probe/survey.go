package probe

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/goplugin/goplugin"
)

var (
	// ErrForeign means that a program is a plugin, but of a protocol that only its own host knows.
	ErrForeign = errors.New("it was not built with goplugin")
	// ErrMute means that a program ended well, but without a sign of being a plugin.
	ErrMute = errors.New("it ended with exit status 0, before it served anything")
)

// Findings are what a start has shown of a plugin. Each field is empty if it is unknown.
type Findings struct {
	Version string
	// Services and Protocols are sorted.
	Services  []string
	Protocols []int
}

// Survey starts a target about which the user has said nothing, and calls none of its methods.
func (t Target) Survey(ctx context.Context) (Findings, error) {
	run, err := t.startDescribing()
	if err != nil {
		return Findings{}, err
	}
	description, err := readDescription(ctx, run)
	run.Stop()
	isServing := errors.Is(err, errServing)
	preset, hasPreset := presetOfFile(t.Path)
	// This is how hashicorp/go-plugin refuses to run without its cookie.
	wantsCookie := strings.Contains(run.stderr.String(), "This binary is a plugin")
	switch {
	case err == nil:
	case !isServing && run.Exit().Code == 0:
		return Findings{}, ErrMute
	case hasPreset:
		return t.surveyPreset(ctx, preset)
	case wantsCookie || isServing:
		return Findings{}, ErrForeign
	default:
		return Findings{}, err
	}
	var services []string
	var protocols []int
	for _, protocol := range description.Protocols {
		services = append(services, protocol.Services...)
		protocols = append(protocols, protocol.Version)
	}
	slices.Sort(services)
	slices.Sort(protocols)
	return Findings{description.Version, slices.Compact(services), slices.Compact(protocols)}, nil
}

func (t Target) surveyPreset(ctx context.Context, preset goplugin.Protocol) (found Findings, _ error) {
	plugin, err := t.asForeign(preset)
	if err != nil {
		return found, err
	}
	for session := range plugin.Sessions(ctx) {
		if session.Err != nil {
			return found, session.Err
		}
		if plugin.Families[0].Dialect.Traits().Negotiates {
			found.Protocols = slices.Insert(found.Protocols, 0, session.Protocol.Version)
		}
	}
	return found, nil
}
