package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"syscall"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/transfer"
	"github.com/kernelc/kernelc/internal/service/guard"
)

// A request is one call of the SDK.
type request func(context.Context, *transfer.Watchdog) error

// attempt puts a request under a watchdog, and translates its error.
func attempt(r request) guard.Attempt {
	return func(ctx context.Context) error {
		ctx, watchdog := transfer.Watch(ctx, guard.Patience, guard.Patience)
		defer watchdog.Stop()
		err := r(ctx, watchdog)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, errNoCredentials):
			return &guard.Refusal{Err: errNoCredentials}
		}
		if unsent, ok := errors.AsType[*url.Error](err); ok {
			return unsent.Err
		}
		if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && answer.HTTPStatusCode() >= 300 {
			return refusal(answer)
		}
		return err
	}
}

// A statusError is an answer of the service. It holds none of the service's own
// text, which may echo the request and the credentials in it.
type statusError struct {
	status int
	code   string // empty unless newStatusError knows it
	advice string
	kind   error
}

func newStatusError(status int, code string) *statusError {
	e := &statusError{status: status, code: code}
	switch code {
	case "NoSuchKey":
		e.kind = cache.ErrNotFound
	case "NoSuchBucket":
		e.advice = "make the bucket first"
	case "AccessDenied":
		e.advice, e.kind = "allow s3:GetObject, s3:PutObject, s3:DeleteObject and s3:ListBucket", syscall.EACCES
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken":
		e.advice, e.kind = "check the credentials", syscall.EACCES
	case "PermanentRedirect", "TemporaryRedirect", "AuthorizationHeaderMalformed":
		e.advice = "set AWS_REGION to the bucket's region"
	case "RequestTimeTooSkewed":
		e.advice = "set this machine's clock"
	case "EntityTooLarge":
		e.kind = syscall.EFBIG
	case "QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded":
		e.advice, e.kind = "expire old records, or raise the quota", syscall.ENOSPC
	case "SlowDown", "RequestTimeout", "InternalError", "NotImplemented", "InvalidRequest", "InvalidArgument", "InvalidBucketName":
	default:
		e.code = ""
	}
	return e
}

func refusal(answer *smithyhttp.ResponseError) error {
	var code string
	if api, ok := errors.AsType[smithy.APIError](answer); ok {
		code = api.ErrorCode()
	}
	e := newStatusError(answer.HTTPStatusCode(), code)
	// A 404 that was cut short does not say whether it means the key or the bucket.
	_, cut := errors.AsType[*smithy.DeserializationError](answer)
	slowUpload := e.code == "RequestTimeout" // which S3 answers with 400
	return &guard.Refusal{Err: e, Transient: transfer.TransientStatus(e.status) || cut || slowUpload}
}

func (e *statusError) Error() string {
	text := fmt.Sprintf("HTTP %d %s", e.status, cmp.Or(e.code, http.StatusText(e.status)))
	if e.advice != "" {
		text += "; " + e.advice
	}
	return text
}

func (e *statusError) Unwrap() error { return e.kind }

// statusOf returns the HTTP status behind err, or 0.
func statusOf(err error) int {
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.status
	}
	return 0
}
